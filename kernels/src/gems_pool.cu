// GemsPool: the generalised mean, lower median and standard deviation of each channel.
//
// A block takes a channel and keeps it in registers. The median is found one byte at a time, from
// a histogram of the values that share the bytes found so far; the other statistics ride along on
// the first two of those passes.
#include "common.cuh"

namespace shoalrt {
namespace {

constexpr float kGemFloor = 1e-6f;
constexpr float kVarianceFloor = 1e-8f;

// In FP16 an SM holds three such blocks, so 72 channels run at once on an RTX 4060's 24 SMs.
constexpr int kMaxThreads = 352;
// With 16-byte loads a block then holds a 128 x 128 map. The rest of a larger one is read at each
// pass.
constexpr int kKeptPerThread = 48;
constexpr int kBins = 256;

template <class T>
struct Arguments {
  const T* x;
  const float* exponent;
  T* output;
  int channels, count;
};

template <class T>
struct Shared {
  alignas(16) unsigned histograms[sizeof(T)][kBins];
  float sums[kWarp], peaks[kWarp], squares[kWarp], powers[kWarp];  // one for each warp
};

// A thread's share of a channel, loaded V values at a time.
template <class T, int V>
class Values {
 public:
  SHOALRT_DEVICE Values(const T* channel, int count) : channel_(channel), count_(count) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (index(i) < count) kept_[i] = read(i);
    }
  }

  template <class Visit>
  SHOALRT_DEVICE void for_each(Visit visit) const {
    const auto visit_all = [&](Packed packed) {
      if constexpr (V > 1) {
        // Hides that each pass unpacks the same words. Keeping the results would spill.
#pragma unroll
        for (uint32_t& word : packed.at) asm volatile("" : "+r"(word));
      }
      const auto vector = bits_as<Vector<T, V>>(packed);
#pragma unroll
      for (int j = 0; j < V; ++j) visit(vector.at[j]);
    };
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (index(i) < count_) visit_all(kept_[i]);
    }
#pragma unroll 1
    for (int i = kKept; index(i) < count_; ++i) visit_all(read(i));
  }

 private:
  // As words, or the compiler gives each FP16 value a register of its own.
  using Packed = std::conditional_t<V == 1, T, Vector<uint32_t, 4>>;
  static constexpr int kKept = kKeptPerThread * sizeof(T) / 16;

  static SHOALRT_DEVICE int index(int i) { return (i * blockDim.x + threadIdx.x) * V; }
  SHOALRT_DEVICE Packed read(int i) const {
    return *reinterpret_cast<const Packed*>(channel_ + index(i));
  }

  const T* channel_;
  int count_;
  Packed kept_[kKept] = {};
};

// Radix selection, on keys that sort as integers the way the values sort as numbers.
template <class T>
class Median {
 public:
  SHOALRT_DEVICE explicit Median(int count) : rank_((count - 1) / 2) {}

  SHOALRT_DEVICE void tally(int pass, T value, unsigned* histogram) const {
    const unsigned bits = unsigned{bits_as<Bits>(value)} << kSpareBits;
    const unsigned key = bits ^ (static_cast<int>(bits) >> 31 | kSign);
    const unsigned digit = (key >> (24 - 8 * pass)) - (found_ << 8);
    if (pass == 0 || digit < kBins) atomicAdd(&histogram[digit], 1u);
  }

  // Takes the next byte from a finished histogram. Every warp does so itself, saving a barrier.
  SHOALRT_DEVICE void narrow(const unsigned* histogram) {
    constexpr int kPerLane = kBins / kWarp;
    const auto bins = load<kPerLane>(histogram + lane() * kPerLane);
    unsigned own = 0;
#pragma unroll
    for (unsigned count : bins.at) own += count;
    unsigned through = own;
    for (int step = 1; step < kWarp; step *= 2) {
      const unsigned earlier = __shfl_sync(kAllLanes, through, max(lane() - step, 0));
      if (lane() >= step) through += earlier;
    }
    // Whole bins below the median: how many there are, and how many values they hold.
    unsigned digit = 0, skipped = 0, seen = through - own;
#pragma unroll
    for (unsigned count : bins.at) {
      seen += count;
      if (seen <= rank_) digit += 1, skipped += count;
    }
    found_ = found_ << 8 | sum_across(kWarp, digit);
    rank_ -= sum_across(kWarp, skipped);
  }

  SHOALRT_DEVICE T value() const {
    const unsigned key = found_ << kSpareBits;
    return bits_as<T>(static_cast<Bits>((key ^ (key & kSign ? kSign : ~0u)) >> kSpareBits));
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  static constexpr int kSpareBits = 32 - 8 * sizeof(T);
  static constexpr unsigned kSign = 1u << 31;

  unsigned found_ = 0;  // the leading bytes of the median's key
  unsigned rank_;       // of the median, among the values that share them
};

// Leaves a warp's result for the others to collect after the next barrier.
SHOALRT_DEVICE void publish(float* by_warp, float value) {
  if (lane() == 0) by_warp[threadIdx.x / kWarp] = value;
}

SHOALRT_DEVICE float collect(const float* by_warp) {
  return lane() < static_cast<int>(blockDim.x / kWarp) ? by_warp[lane()] : 0.f;
}

template <class T, int V>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 2 ? 3 : 2) gems_pool(Arguments<T> a) {
  auto& shared = *static_cast<Shared<T>*>(shared_memory());
  const T* x = a.x + size_t{blockIdx.x} * a.count;
  const Values<T, V> values(x, a.count);
  for (unsigned i = threadIdx.x; i < sizeof(T) * kBins; i += blockDim.x) {
    shared.histograms[i / kBins][i % kBins] = 0;
  }
  __syncthreads();

  // Summing differences from the first value makes the mean of a constant map exact.
  const float origin = float(x[0]);
  Median<T> median(a.count);
  float sum = 0, peak = kGemFloor;
  values.for_each([&](T value) {
    sum += float(value) - origin;
    peak = fmaxf(peak, float(value));
    median.tally(0, value, shared.histograms[0]);
  });
  publish(shared.sums, sum_across(kWarp, sum));
  publish(shared.peaks, max_across(kWarp, peak));
  __syncthreads();

  median.narrow(shared.histograms[0]);
  const float mean = origin + sum_across(kWarp, collect(shared.sums)) / a.count;
  peak = max_across(kWarp, collect(shared.peaks));
  const int channel = blockIdx.x % a.channels;
  const float exponent = a.exponent[channel], log_peak = __logf(peak);
  float squares = 0, powers = 0;
  values.for_each([&](T value) {
    const float v = float(value);
    squares += (v - mean) * (v - mean);
    powers += __expf(exponent * (__logf(v < kGemFloor ? kGemFloor : v) - log_peak));
    median.tally(1, value, shared.histograms[1]);
  });
  publish(shared.squares, sum_across(kWarp, squares));
  publish(shared.powers, sum_across(kWarp, powers));
  __syncthreads();

  median.narrow(shared.histograms[1]);
#pragma unroll
  for (int pass = 2; pass < static_cast<int>(sizeof(T)); ++pass) {
    values.for_each([&](T value) { median.tally(pass, value, shared.histograms[pass]); });
    __syncthreads();
    median.narrow(shared.histograms[pass]);
  }

  squares = sum_across(kWarp, collect(shared.squares));
  powers = sum_across(kWarp, collect(shared.powers));
  if (threadIdx.x == 0) {
    T* output = a.output + 3 * size_t{blockIdx.x - channel} + channel;
    output[0] = T(expf(logf(powers / a.count) / exponent) * peak);
    output[a.channels] = median.value();
    output[2 * a.channels] = T(sqrtf(squares / a.count + kVarianceFloor));
  }
}

}  // namespace

Plan plan_gems_pool(const Call& call) {
  const Tensor x = call.input(0, "x", {kAny, kAny, kAny, kAny});
  const Tensor exponent = call.input(1, "exponent", {x[1]}, SHOALRT_FLOAT32);
  const int batch = x[0], channels = x[1], count = positions(x[2], x[3]);

  return for_type(call, [&](auto type) {
    using T = decltype(type);
    constexpr int kWide = 16 / sizeof(T);
    const bool wide = count % kWide == 0;
    const auto kernel = wide ? gems_pool<T, kWide> : gems_pool<T, 1>;
    // Two loads a thread, since each warp pays for scanning the histograms.
    const int threads =
        std::min(ceil_div(count, 2 * kWarp * (wide ? kWide : 1)) * kWarp, kMaxThreads);
    const auto run = [=](void* output, void*, void* stream) {
      const Arguments<T> arguments{static_cast<const T*>(x.data),
                                   static_cast<const float*>(exponent.data),
                                   static_cast<T*>(output), channels, count};
      launch(kernel, batch * channels, threads, sizeof(Shared<T>), stream, arguments);
    };
    return Plan{{batch, 3, channels}, 0, run};
  });
}

}  // namespace shoalrt
