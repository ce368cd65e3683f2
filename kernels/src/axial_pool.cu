// AxialPool: the average plus the maximum of each row and each column, from one read of the map.
//
// A block takes a channel, in strips of columns. A few lanes span a strip and reduce each row by
// shuffles, while each thread keeps its own columns in registers as it goes down.
#include "common.cuh"

namespace shoalrt {
namespace {

constexpr int kThreads = 256;
constexpr int kWide = 4;
constexpr int kRowsInFlight = 4;
constexpr int kMaxHeight = 4096;  // each row has a Pool in shared memory

template <class T>
struct Arguments {
  const T* x;
  T* output;
  int height, width;
  int lanes;  // across a strip: a power of two
};

struct alignas(8) Pool {
  float sum = 0, peak = -INFINITY;

  SHOALRT_DEVICE void add(Pool other) {
    sum += other.sum;
    peak = fmaxf(peak, other.peak);
  }
  SHOALRT_DEVICE float result(int count) const { return sum / count + peak; }
};

template <class T, int V>
__global__ void __launch_bounds__(kThreads) axial_pool(Arguments<T> a) {
  // By thread within each of the V columns, which keeps the stores free of bank conflicts.
  auto* columns = static_cast<Pool(*)[kThreads]>(shared_memory());
  Pool* rows = static_cast<Pool*>(shared_memory()) + V * kThreads;
  const T* x = a.x + size_t{blockIdx.x} * a.height * a.width;
  T* output = a.output + size_t{blockIdx.x} * (a.height + a.width);
  const int thread = threadIdx.x, rows_at_once = kThreads / a.lanes;

  for (int strip = 0; strip < a.width; strip += a.lanes * V) {
    const int column = strip + thread % a.lanes * V;
    Pool own[V];
    for (int top = 0; top < a.height; top += kRowsInFlight * rows_at_once) {
      const auto row_at = [&](int i) { return top + i * rows_at_once + thread / a.lanes; };
      const auto inside = [&](int i) { return row_at(i) < a.height && column < a.width; };
      Vector<T, V> values[kRowsInFlight] = {};
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (inside(i)) values[i] = load<V>(x + row_at(i) * a.width + column);
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (top + i * rows_at_once >= a.height) break;
        Pool row;
        if (inside(i)) {
#pragma unroll
          for (int j = 0; j < V; ++j) {
            const float value = float(values[i].at[j]);
            row.add({value, value});
            own[j].add({value, value});
          }
        }
        row = {sum_across(a.lanes, row.sum), max_across(a.lanes, row.peak)};
        if (inside(i) && column == strip) {
          if (strip > 0) row.add(rows[row_at(i)]);
          rows[row_at(i)] = row;
        }
      }
    }
#pragma unroll
    for (int j = 0; j < V; ++j) columns[j][thread] = own[j];
    __syncthreads();

    const int j = thread / a.lanes;
    if (j < V && column < a.width) {
      Pool whole;
      for (int i = 0; i < min(rows_at_once, a.height); ++i) {
        whole.add(columns[j][i * a.lanes + thread % a.lanes]);
      }
      output[a.height + column + j] = T(whole.result(a.height));
    }
    if (strip + a.lanes * V < a.width) __syncthreads();
  }
  for (int row = thread; row < a.height; row += kThreads)
    output[row] = T(rows[row].result(a.width));
}

}  // namespace

Plan plan_axial_pool(const Call& call) {
  const Tensor x = call.input(0, "x", {kAny, kAny, kAny, kAny});
  const int height = at_most(x[2], kMaxHeight, "the height"), width = x[3];
  positions(height, width);
  const int per_lane = width % kWide == 0 ? kWide : 1;
  int lanes = 1;
  while (lanes < kWarp && lanes * per_lane < width) lanes *= 2;
  const size_t shared_bytes = (per_lane * kThreads + height) * sizeof(Pool);

  return for_type(call, [&](auto type) {
    using T = decltype(type);
    const auto kernel = per_lane == kWide ? axial_pool<T, kWide> : axial_pool<T, 1>;
    const auto run = [=](void* output, void*, void* stream) {
      const Arguments<T> arguments{static_cast<const T*>(x.data), static_cast<T*>(output), height,
                                   width, lanes};
      launch(kernel, x[0] * x[1], kThreads, shared_bytes, stream, arguments);
    };
    return Plan{{x[0], x[1], height + width}, 0, run};
  });
}

}  // namespace shoalrt
