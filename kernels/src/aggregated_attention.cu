// AggregatedAttention, in two launches:
//
//   prepare  scales the pooled keys to unit length, and lays them out for tensor cores;
//   attend   takes a patch of queries of one head, a row of 16 to a warp. The pooled keys go
//            through tensor cores, and the 3 x 3 windows are read from a copy of the patch and its
//            border in shared memory, all under one running softmax.
#include "attention.cuh"

namespace shoalrt {
namespace {

constexpr float kLengthFloor = 1e-12f;
constexpr float kMasked = -1e4f;

constexpr int kMaxHeadSize = 32;
// TransNeXt's head size has its own form, with wide loads. All others take the general one.
constexpr int kUsualGroups = 3, kGeneralGroups = kMaxHeadSize / kTileColumns;
template <int G>
constexpr int kPairWidth = G == kUsualGroups ? 2 : 1;

constexpr int kWindow = 9;
constexpr int kPatchHeight = 4, kPatchWidth = kTileRows;
constexpr int kThreads = kPatchHeight * kWarp;
constexpr int kHaloWidth = kPatchWidth + 2, kHalo = (kPatchHeight + 2) * kHaloWidth;
constexpr int kBlocksPerStep = 2;  // of pooled keys: halves the cost of rescaling the softmax

template <class T, int G>
struct PooledBlock : KeyBlock<T, G> {
  // A bias lies at the sum of an offset for the query and this one, for each key of a lane.
  Vector<int, 4> offsets[kQuad];
};

template <class T, int G>
struct Arguments {
  const T *query, *key_value, *pooled_key_value, *query_embedding, *temperature;
  const T *window_bias, *pooled_bias, *window_tokens, *window_token_bias;
  T* output;
  PooledBlock<T, G>* blocks;  // [B, heads, block_count]
  int batch, height, width, heads, size, ratio, pooled_count, block_count;

  SHOALRT_DEVICE int channels() const { return heads * size; }
  SHOALRT_DEVICE int table_height() const { return 2 * height - ratio; }
  SHOALRT_DEVICE int table_width() const { return 2 * width - ratio; }
  SHOALRT_DEVICE bool inside(int y, int x) const {
    return 0 <= y && y < height && 0 <= x && x < width;
  }
};

// Keys and values around a patch. With groups outermost, a warp reads consecutive words.
template <class T, int G>
struct Halo {
  using Group = Vector<T, kTileColumns>;
  Group keys[G][kHalo], values[G][kHalo];

  // This lane's two channels of a group, at `cell` of the window of its query `i`.
  static SHOALRT_DEVICE float2 read(const Group* group, int i, int cell) {
    const int y = threadIdx.x / kWarp + cell / 3, x = tile_row() + 8 * i + cell % 3;
    const auto pair = load<2>(group[y * kHaloWidth + x].at + tile_column());
    return {float(pair.at[0]), float(pair.at[1])};
  }
};

SHOALRT_DEVICE float inverse_length(float squares) {
  return rsqrtf(fmaxf(squares, kLengthFloor * kLengthFloor));
}

// The first `count` of 16 vectors that lie `stride` apart, each scaled to unit length.
template <class T, int G>
SHOALRT_DEVICE void load_unit_rows(Tile<float> (&tiles)[G], const T* first, int stride, int count,
                                   int size) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = tile_row() + 8 * i;
    float squares = 0;
#pragma unroll
    for (int g = 0; g < G; ++g) {
      const auto pair = load_pair<kPairWidth<G>>(
          first + size_t(row) * stride, g * kTileColumns + tile_column(), size, row < count);
      const float x = float(pair.x), y = float(pair.y);
      tiles[g].part[i] = {x, y};
      squares += x * x + y * y;
    }
    const float scale = inverse_length(sum_across(kQuad, squares));
#pragma unroll
    for (Tile<float>& tile : tiles) tile.part[i].x *= scale, tile.part[i].y *= scale;
  }
}

// A warp for each block of pooled keys.
template <class T, int G>
__global__ void __launch_bounds__(kWarpJobThreads) prepare(Arguments<T, G> a) {
  const int job = warp_index(), start = job % a.block_count * kKeysPerBlock;
  const int head = job / a.block_count % a.heads, image = job / a.block_count / a.heads;
  if (image >= a.batch) return;
  const int stride = 2 * a.channels(), count = a.pooled_count - start;
  const T* first =
      a.pooled_key_value + (size_t(image) * a.pooled_count + start) * stride + head * a.size;
  PooledBlock<T, G>& block = a.blocks[job];

  Tile<float> keys[G];
  load_unit_rows(keys, first, stride, count, a.size);
#pragma unroll
  for (int g = 0; g < G; ++g) {
    block.keys[g][lane()] = rounded<T>(keys[g]);
    block.values[g][lane()] = make_tile<T>([&](int row, int column) {
      const int channel = g * kTileColumns + row % 8, key = row / 8 * 8 + column;
      return key < count && channel < a.size ? float(first[key * stride + a.channels() + channel])
                                             : 0.f;
    });
  }
  if (lane() < kQuad) {
    const int pooled_width = a.width / a.ratio;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int key = min(start + Scores::key(j), a.pooled_count - 1);
      block.offsets[lane()].at[j] =
          -a.ratio * (key / pooled_width * a.table_width() + key % pooled_width);
    }
  }
}

struct Patch {
  int image, head, top, left;
};

// A thread for each key and each value. Outside the map both are zero.
template <class T, int G>
SHOALRT_DEVICE void fill_halo(Halo<T, G>& halo, const Arguments<T, G>& a, const Patch& patch) {
  for (int job = threadIdx.x; job < 2 * kHalo; job += kThreads) {
    const bool is_key = job < kHalo;
    const int place = job % kHalo;
    const int y = patch.top - 1 + place / kHaloWidth, x = patch.left - 1 + place % kHaloWidth;
    typename Halo<T, G>::Group groups[G] = {};
    if (a.inside(y, x)) {
      const int position = (patch.image * a.height + y) * a.width + x;
      const T* source = a.key_value + (2 * position + !is_key) * a.channels() + patch.head * a.size;
      if constexpr (G == kUsualGroups) {
#pragma unroll
        for (int g = 0; g < G; ++g) groups[g] = load<kTileColumns>(source + g * kTileColumns);
      } else {
#pragma unroll
        for (int c = 0; c < G * kTileColumns; ++c) {
          if (c < a.size) groups[c / 8].at[c % 8] = source[c];
        }
      }
    }
    if (is_key) {
      float squares = 0;
#pragma unroll
      for (int c = 0; c < G * kTileColumns; ++c) {
        const float value = float(groups[c / 8].at[c % 8]);
        squares += value * value;
      }
      const float scale = inverse_length(squares);
#pragma unroll
      for (int c = 0; c < G * kTileColumns; ++c) {
        T& value = groups[c / 8].at[c % 8];
        value = T(float(value) * scale);
      }
    }
#pragma unroll
    for (int g = 0; g < G; ++g) (is_key ? halo.keys : halo.values)[g][place] = groups[g];
  }
}

// q @ window_tokens, with the cells of the window as keys.
template <class T, int G>
SHOALRT_DEVICE Scores token_weights(const Arguments<T, G>& a, int head,
                                    const Tile<float> (&unit)[G]) {
  Scores weights = {};
#pragma unroll
  for (int g = 0; g < G; ++g) {
    weights.add_product(rounded<T>(unit[g]), make_tile<T>([&](int cell, int column) {
                          const int channel = g * kTileColumns + column;
                          if (cell >= kWindow || channel >= a.size) return 0.f;
                          return float(a.window_tokens[(head * a.size + channel) * kWindow + cell]);
                        }));
  }
  return weights;
}

// (q + query_embedding) * temperature * log(number of keys), for the queries (y, x[i]).
template <class T, int G>
SHOALRT_DEVICE void scale_queries(Tile<T> (&scaled)[G], const Tile<float> (&unit)[G],
                                  const Arguments<T, G>& a, int head, int y, const int (&x)[2]) {
  const auto reach = [](int at, int side) { return 1 + (at > 0) + (at < side - 1); };
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int keys = a.pooled_count + reach(y, a.height) * reach(x[i], a.width);
    const float scale = float(a.temperature[head]) * logf(float(keys));
#pragma unroll
    for (int g = 0; g < G; ++g) {
      const auto shift = load_pair<1>(a.query_embedding + head * a.size,
                                      g * kTileColumns + tile_column(), a.size, true);
      const float2 q = unit[g].part[i];
      scaled[g].part[i] =
          pair_of<T>((q.x + float(shift.x)) * scale, (q.y + float(shift.y)) * scale);
    }
  }
}

template <class T, int G>
SHOALRT_DEVICE void attend_to_pooled(OnlineSoftmax<G>& softmax, const Tile<T> (&queries)[G],
                                     const Arguments<T, G>& a, const Patch& patch, int y,
                                     const int (&x)[2]) {
  const int table_row = patch.head * a.table_height() + y + a.height - a.ratio;
  const int origin = table_row * a.table_width() + a.width - a.ratio;
  const PooledBlock<T, G>* blocks = a.blocks + (patch.image * a.heads + patch.head) * a.block_count;
  for (int left = a.pooled_count; left > 0; left -= kBlocksPerStep * kKeysPerBlock) {
    Scores scores[kBlocksPerStep];
#pragma unroll
    for (int b = 0; b < kBlocksPerStep; ++b) {
      const Vector<int, 4> offsets = blocks[b].offsets[lane() % kQuad];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          scores[b].at(i, j) = float(a.pooled_bias[origin + x[i] + offsets.at[j]]);
      }
      blocks[b].add_scores(scores[b], queries);
    }
    if (left < kBlocksPerStep * kKeysPerBlock) {
#pragma unroll
      for (int b = 0; b < kBlocksPerStep; ++b)
        scores[b].mask([&](int key) { return b * kKeysPerBlock + key >= left; });
    }
    softmax.template add<T>(scores, [&](int b, int g) { return blocks[b].value_tile(g); });
    blocks += kBlocksPerStep;
  }
}

// Adds the window of this lane's query `i`, at (y, x), and leaves its result in `softmax.sums`.
// A window shares too few keys with its neighbours' for tensor cores to pay.
template <class T, int G>
SHOALRT_DEVICE void finish_with_window(OnlineSoftmax<G>& softmax, const Tile<T> (&queries)[G],
                                       Scores& tokens, const Halo<T, G>& halo,
                                       const Arguments<T, G>& a, int head, int i, int y, int x) {
  float weights[kWindow], highest = -INFINITY;
#pragma unroll
  for (int cell = 0; cell < kWindow; ++cell) {
    float product = 0;
#pragma unroll
    for (int g = 0; g < G; ++g) {
      const float2 key = halo.read(halo.keys[g], i, cell);
      product += float(queries[g].part[i].x) * key.x + float(queries[g].part[i].y) * key.y;
    }
    weights[cell] = sum_across(kQuad, product) + float(a.window_bias[head * kWindow + cell]) +
                    (a.inside(y - 1 + cell / 3, x - 1 + cell % 3) ? 0.f : kMasked);
    highest = fmaxf(highest, weights[cell]);
  }
  softmax.raise_peak(i, highest);
  float total = softmax.whole_total(i);
#pragma unroll
  for (float& weight : weights) total += weight = __expf(weight - softmax.peak[i]);
  const float share = 1.f / total;
  softmax.scale(i, share);

#pragma unroll
  for (int cell = 0; cell < kWindow; ++cell) {
    const int holder = tile_row() * kQuad + cell % 8 / 2;  // the inverse of Scores::key
    const float token = __shfl_sync(kAllLanes, tokens.at(i, cell / 8 * 2 + cell % 2), holder);
    const float mix =
        weights[cell] * share + token + float(a.window_token_bias[head * kWindow + cell]);
#pragma unroll
    for (int g = 0; g < G; ++g) {
      const float2 value = halo.read(halo.values[g], i, cell);
      softmax.sums[g].part[i].x += mix * value.x;
      softmax.sums[g].part[i].y += mix * value.y;
    }
  }
}

template <class T, int G>
__global__ void __launch_bounds__(kThreads) attend(Arguments<T, G> a) {
  // Heads vary fastest, because they share the cache lines of a position.
  const int across = ceil_div(a.width, kPatchWidth), down = ceil_div(a.height, kPatchHeight);
  const int job = blockIdx.x, place = job / a.heads;
  const Patch patch{place / across / down, job % a.heads, place / across % down * kPatchHeight,
                    place % across * kPatchWidth};
  auto& halo = *static_cast<Halo<T, G>*>(shared_memory());
  fill_halo(halo, a, patch);
  __syncthreads();

  const int y = patch.top + threadIdx.x / kWarp, count = a.width - patch.left;
  if (y >= a.height) return;
  // Queries beyond the right edge borrow the last column's place in the table, and store nothing.
  const int x[2] = {min(patch.left + tile_row(), a.width - 1),
                    min(patch.left + tile_row() + 8, a.width - 1)};
  const int first =
      ((patch.image * a.height + y) * a.width + patch.left) * a.channels() + patch.head * a.size;
  Tile<float> unit[G];
  load_unit_rows(unit, a.query + first, a.channels(), count, a.size);
  Scores tokens = token_weights(a, patch.head, unit);
  Tile<T> queries[G];
  scale_queries(queries, unit, a, patch.head, y, x);

  OnlineSoftmax<G> softmax;
  attend_to_pooled(softmax, queries, a, patch, y, x);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    finish_with_window(softmax, queries, tokens, halo, a, patch.head, i, y, x[i]);
    const int row = tile_row() + 8 * i;
#pragma unroll
    for (int g = 0; g < G; ++g) {
      store_pair<kPairWidth<G>>(a.output + first + size_t(row) * a.channels(),
                                g * kTileColumns + tile_column(), a.size, row < count,
                                rounded<T>(softmax.sums[g]).part[i]);
    }
  }
}

template <class T, int G>
Plan plan(const Call& call, const Tensor& query, int heads, int size) {
  Arguments<T, G> a{};
  a.batch = query[0], a.height = query[1], a.width = query[2], a.heads = heads, a.size = size;
  positions(a.height, a.width);
  const int64_t both = 2 * int64_t{query[3]};
  const Tensor pooled = call.input(2, "pooled_key_value", {a.batch, kAny, kAny, both});
  a.ratio = a.height / pooled[1];
  require(pooled[1] * a.ratio == a.height && int64_t{pooled[2]} * a.ratio == a.width,
          "the pooled map must be the query map divided by a whole number");
  a.pooled_count = pooled[1] * pooled[2];
  a.block_count = ceil_div(a.pooled_count, kBlocksPerStep * kKeysPerBlock) * kBlocksPerStep;

  const auto data = [&](int index, const char* name, const Shape& shape) {
    return static_cast<const T*>(call.input(index, name, shape).data);
  };
  a.query = static_cast<const T*>(query.data);
  a.key_value = data(1, "key_value", {a.batch, a.height, a.width, both});
  a.pooled_key_value = static_cast<const T*>(pooled.data);
  a.query_embedding = data(3, "query_embedding", {heads, size});
  a.temperature = data(4, "temperature", {heads});
  a.window_bias = data(5, "window_bias", {heads, kWindow});
  a.pooled_bias = data(6, "pooled_bias", {heads, 2 * a.height - a.ratio, 2 * a.width - a.ratio});
  a.window_tokens = data(7, "window_tokens", {heads, size, kWindow});
  a.window_token_bias = data(8, "window_token_bias", {heads, kWindow});

  const int blocks = job_count(int64_t{a.batch} * heads * a.block_count);
  const int patches =
      a.batch * heads * ceil_div(a.height, kPatchHeight) * ceil_div(a.width, kPatchWidth);
  const auto run = [=](void* output, void* workspace, void* stream) mutable {
    a.output = static_cast<T*>(output);
    a.blocks = static_cast<PooledBlock<T, G>*>(workspace);
    launch_warps(prepare<T, G>, blocks, stream, a);
    launch(attend<T, G>, patches, kThreads, sizeof(Halo<T, G>), stream, a);
  };
  return {query.shape, blocks * sizeof(PooledBlock<T, G>), run};
}

}  // namespace

Plan plan_aggregated_attention(const Call& call) {
  const Tensor query = call.input(0, "query", {kAny, kAny, kAny, kAny});
  const Tensor embedding = call.input(3, "query_embedding", {kAny, kAny});
  const int heads = embedding[0], size = at_most(embedding[1], kMaxHeadSize, "the head size");
  require(query[3] == heads * size,
          "query must have as many channels as query_embedding has values");

  return for_type(call, [&](auto type) {
    using T = decltype(type);
    const bool usual = size == kUsualGroups * kTileColumns;
    return (usual ? plan<T, kUsualGroups> : plan<T, kGeneralGroups>)(call, query, heads, size);
  });
}

}  // namespace shoalrt
