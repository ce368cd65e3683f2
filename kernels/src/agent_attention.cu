// AgentAttention, in four launches whose warps all work alone:
//
//   pool    averages the queries to agents;
//   gather  lets 16 agents attend to one slice of the keys, so that few agents still fill the GPU;
//   merge   joins the slices into each agent's summary;
//   spread  lets 16 queries attend to the agents and their summaries.
//
// [Position order] Maps are channel-major, so a lane loads two neighbouring positions as one word.
// Row r of a tile of 16 positions is therefore position 2 (r % 8) + r / 8.
#include "attention.cuh"

namespace shoalrt {
namespace {

constexpr int kMaxHeadSize = 64;
constexpr int kMaxGrid = kWarp;          // pool gives a lane to each column of agents
constexpr int kMaxTable = kTileColumns;  // a row of a table is one step of a product
constexpr int kMaxSlices = 24;
constexpr int kWide = 4;

struct Map {
  int height, width, count;
  float row_step, column_step;  // cells of a bias table for each position
};

// What the workspace holds of 16 agents and one slice of keys.
template <int G>
struct Slice {
  Tile<float> sums[G][kWarp];
  struct alignas(16) Weight {
    float peak[2], total[2];
  } weights[kWarp / kQuad];
};

template <class T, int G>
struct AgentBlock : KeyBlock<T, G> {
  Tile<T> table[kMaxTable][kWarp];
};

template <class T, int G>
struct Arguments {
  const T *query, *key, *value, *key_bias, *query_bias;
  T* output;
  Slice<G>* slices;          // [B heads, blocks, slice_count]
  AgentBlock<T, G>* blocks;  // [B heads, block_count]
  const float* agents;       // [B heads, size, agent_count], already scaled
  Map queries, keys;
  int heads, batch_heads, size, table, agent_count, block_count, slice_count, slice_length;

  // Channels 8 group... of agents 16 block...; `head` counts through the batch.
  SHOALRT_DEVICE Tile<T> agent_tile(int head, int block, int group) const {
    return make_tile<T>([&](int row, int column) {
      const int agent = block * kTileRows + row, channel = group * kTileColumns + column;
      if (agent >= agent_count || channel >= size) return 0.f;
      return agents[(size_t(head) * size + channel) * agent_count + agent];
    });
  }

  SHOALRT_DEVICE const T* tables_of(const T* bias, int head) const {
    return bias + head % heads * agent_count * table * table;
  }

  // One row of a head's tables, for agents 16 block...
  SHOALRT_DEVICE Tile<T> table_tile(const T* tables, int block, int table_row) const {
    return make_tile<T>([&](int row, int column) {
      const int agent = block * kTileRows + row;
      if (agent >= agent_count || column >= table) return 0.f;
      return float(tables[(agent * table + table_row) * table + column]);
    });
  }
};

// Bilinear stretching as a matrix product: the bias of a position and an agent is the sum, over
// the rows of the table, of weights(row) table_tile(row)^T. Only two or three rows reach 16
// neighbouring positions, so this costs less than four lookups for each score.
class Stretch {
 public:
  SHOALRT_DEVICE Stretch(const Map& map, int table, int start) {
    const auto source = [&](int index, float step) {
      return fminf(fmaxf((index + 0.5f) * step - 0.5f, 0.f), table - 1.f);
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int position = min(start + 2 * tile_row() + i, map.count - 1);
      const float x = source(position % map.width, map.column_step);
      y_[i] = source(position / map.width, map.row_step);
      across_[i] = {tent(x - tile_column()), tent(x - (tile_column() + 1))};
    }
    first_row = static_cast<int>(__shfl_sync(kAllLanes, y_[0], 0));
    last_row = static_cast<int>(ceilf(__shfl_sync(kAllLanes, y_[1], kWarp - 1)));
  }

  template <class T>
  SHOALRT_DEVICE Tile<T> weights(int table_row) const {
    Tile<T> tile;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float down = tent(y_[i] - table_row);
      tile.part[i] = pair_of<T>(down * across_[i].x, down * across_[i].y);
    }
    return tile;
  }

  int first_row, last_row;

 private:
  static SHOALRT_DEVICE float tent(float distance) { return fmaxf(1.f - fabsf(distance), 0.f); }

  float y_[2];
  float2 across_[2];
};

// Swaps the roles of a lane's two parts and of the two elements in each.
template <class T>
SHOALRT_DEVICE Tile<T> crossed(const Tile<T>& tile) {
  return {{{tile.part[0].x, tile.part[1].x}, {tile.part[0].y, tile.part[1].y}}};
}

// Positions start... by channels 8 group..., of one head's [size, count] map.
template <int V, class T>
SHOALRT_DEVICE Tile<T> load_positions(const T* map, int size, int count, int start, int group) {
  Tile<T> tile;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int channel = group * kTileColumns + tile_column() + i;
    tile.part[i] =
        load_pair<V>(map + channel * count, start + 2 * tile_row(), count, channel < size);
  }
  return crossed(tile);
}

// The same elements transposed, as a tile of values.
template <int V, class T>
SHOALRT_DEVICE Tile<T> load_values(const T* map, int size, int count, int start, int group) {
  const int channel = group * kTileColumns + tile_row();
  Tile<T> tile;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int position = start + 2 * (tile_column() + i);
    tile.part[i] = load_pair<V>(map + channel * count, position, count, channel < size);
  }
  return crossed(tile);
}

template <class T>
struct PoolArguments {
  const T* query;
  float* agents;
  int height, width, grid, jobs;
  float scale;
};

// A warp for each channel and row of agents. Bins overlap as in adaptive_avg_pool2d.
template <class T, int V>
__global__ void __launch_bounds__(kWarpJobThreads) pool(PoolArguments<T> a) {
  const int job = warp_index();
  if (job >= a.jobs) return;
  const auto begin = [&](int bin, int length) { return bin * length / a.grid; };
  const auto end = [&](int bin, int length) { return ceil_div((bin + 1) * length, a.grid); };
  const T* map = a.query + size_t(job / a.grid) * a.height * a.width;
  const int top = begin(job % a.grid, a.height), bottom = end(job % a.grid, a.height);
  const int left = begin(lane(), a.width), right = end(lane(), a.width);

  float total = 0;
  for (int strip = 0; strip < a.width; strip += kWarp * V) {
    const int column = strip + lane() * V;
    float sums[V] = {};
#pragma unroll 4
    for (int row = column < a.width ? top : bottom; row < bottom; ++row) {
      const auto values = load<V>(map + row * a.width + column);
#pragma unroll
      for (int j = 0; j < V; ++j) sums[j] += float(values.at[j]);
    }
    for (int bin = 0; bin < a.grid; ++bin) {
      const int from = __shfl_sync(kAllLanes, left, bin), to = __shfl_sync(kAllLanes, right, bin);
      if (to <= strip || from >= strip + kWarp * V) continue;
      float sum = 0;
#pragma unroll
      for (int j = 0; j < V; ++j) sum += from <= column + j && column + j < to ? sums[j] : 0.f;
      sum = sum_across(kWarp, sum);
      if (lane() == bin) total += sum;
    }
  }
  if (lane() < a.grid) {
    a.agents[size_t(job) * a.grid + lane()] = total / ((bottom - top) * (right - left)) * a.scale;
  }
}

// Neighbouring warps take different agents and the same keys, which they share through L1.
// Asking for only two blocks to an SM stops ptxas from spilling in order to fit more.
template <class T, int G, int V>
__global__ void __launch_bounds__(kWarpJobThreads, 2) gather(Arguments<T, G> a) {
  const int job = warp_index(), block = job % a.block_count;
  const int slice = job / a.block_count % a.slice_count, head = job / a.block_count / a.slice_count;
  if (head >= a.batch_heads) return;
  const int count = a.keys.count;
  const size_t offset = size_t(head) * a.size * count;
  const T* tables = a.tables_of(a.key_bias, head);
  Tile<T> agents[G];
#pragma unroll
  for (int g = 0; g < G; ++g) agents[g] = a.agent_tile(head, block, g);

  OnlineSoftmax<G> softmax;
  const int end = min((slice + 1) * a.slice_length, count);
  for (int start = slice * a.slice_length; start < end; start += kKeysPerBlock) {
    Tile<T> keys[G], values[G];
#pragma unroll
    for (int g = 0; g < G; ++g) {
      keys[g] = load_positions<V>(a.key + offset, a.size, count, start, g);
      values[g] = load_values<V>(a.value + offset, a.size, count, start, g);
    }
    Scores scores[1] = {};
    const Stretch stretch(a.keys, a.table, start);
#pragma unroll 1
    for (int row = stretch.first_row; row <= stretch.last_row; ++row) {
      scores->add_product(a.table_tile(tables, block, row), stretch.weights<T>(row));
    }
#pragma unroll
    for (int g = 0; g < G; ++g) scores->add_product(agents[g], keys[g]);
    scores->mask(
        [&](int key) { return start + key % 8 * 2 + key / 8 >= count; });  // [Position order]
    softmax.template add<T>(scores, [&](int, int g) { return values[g]; });
  }

  Slice<G>& result = a.slices[(head * a.block_count + block) * a.slice_count + slice];
#pragma unroll
  for (int g = 0; g < G; ++g) result.sums[g][lane()] = softmax.sums[g];
  const float totals[2] = {softmax.whole_total(0), softmax.whole_total(1)};
  if (tile_column() == 0) {
    result.weights[tile_row()] = {{softmax.peak[0], softmax.peak[1]}, {totals[0], totals[1]}};
  }
}

// A warp for each 16 agents and 8 channels. It also lays out the agents and tables for spread.
template <class T, int G>
__global__ void __launch_bounds__(kWarpJobThreads) merge(Arguments<T, G> a) {
  const int group = warp_index() % G, index = warp_index() / G;
  const int block = index % a.block_count, head = index / a.block_count;
  if (head >= a.batch_heads) return;

  OnlineSoftmax<1> whole;  // here each lane holds the whole total
#pragma unroll 4
  for (int s = 0; s < a.slice_count; ++s) {
    const Slice<G>& slice = a.slices[index * a.slice_count + s];
    const auto weight = slice.weights[tile_row()];
    const Tile<float> sum = slice.sums[group][lane()];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      whole.raise_peak(i, weight.peak[i]);
      const float share = __expf(weight.peak[i] - whole.peak[i]);
      whole.total[i] += share * weight.total[i];
      whole.sums->part[i].x += share * sum.part[i].x;
      whole.sums->part[i].y += share * sum.part[i].y;
    }
  }

  AgentBlock<T, G>& result = a.blocks[index];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const auto store_transposed = [&](int channel, float sum) {
      Pair<T>& pair = result.values[group][channel * kQuad + tile_row() / 2].part[i];
      (tile_row() % 2 ? pair.y : pair.x) = T(sum / whole.total[i]);
    };
    store_transposed(tile_column(), whole.sums->part[i].x);
    store_transposed(tile_column() + 1, whole.sums->part[i].y);
  }
  result.keys[group][lane()] = a.agent_tile(head, block, group);
#pragma unroll 1
  for (int row = group; row < a.table; row += G) {
    result.table[row][lane()] = a.table_tile(a.tables_of(a.query_bias, head), block, row);
  }
}

template <class T, int G, int V>
__global__ void __launch_bounds__(kWarpJobThreads) spread(Arguments<T, G> a) {
  const int count = a.queries.count, tiles = ceil_div(count, kTileRows);
  const int start = warp_index() % tiles * kTileRows, head = warp_index() / tiles;
  if (head >= a.batch_heads) return;
  const size_t offset = size_t(head) * a.size * count;
  Tile<T> queries[G];
#pragma unroll
  for (int g = 0; g < G; ++g)
    queries[g] = load_positions<V>(a.query + offset, a.size, count, start, g);
  const Stretch stretch(a.queries, a.table, start);

  OnlineSoftmax<G> softmax;
  for (int b = 0; b < a.block_count; ++b) {
    const AgentBlock<T, G>& block = a.blocks[head * a.block_count + b];
    Scores scores[1] = {};
#pragma unroll 1
    for (int row = stretch.first_row; row <= stretch.last_row; ++row) {
      scores->add_product(stretch.weights<T>(row), load_tile(block.table[row][lane()]));
    }
    block.add_scores(*scores, queries);
    scores->mask([&](int agent) { return b * kKeysPerBlock + agent >= a.agent_count; });
    softmax.template add<T>(scores, [&](int, int g) { return block.value_tile(g); });
  }

#pragma unroll
  for (int i = 0; i < 2; ++i) softmax.scale(i, 1.f / softmax.whole_total(i));
#pragma unroll
  for (int g = 0; g < G; ++g) {
    const Tile<T> tile = rounded<T>(crossed(softmax.sums[g]));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = g * kTileColumns + tile_column() + i;
      T* row = a.output + offset + channel * count;
      store_pair<V>(row, start + 2 * tile_row(), count, channel < a.size, tile.part[i]);
    }
  }
}

struct Inputs {
  Tensor query, key, value, key_bias, query_bias;
  int grid, size;
};

Map map_of(const Tensor& x, int table) {
  return {x[2], x[3], positions(x[2], x[3]), float(table) / x[2], float(table) / x[3]};
}

template <class T, int G, int V>
Plan plan(const Inputs& in) {
  Arguments<T, G> a{};
  a.query = static_cast<const T*>(in.query.data);
  a.key = static_cast<const T*>(in.key.data);
  a.value = static_cast<const T*>(in.value.data);
  a.key_bias = static_cast<const T*>(in.key_bias.data);
  a.query_bias = static_cast<const T*>(in.query_bias.data);
  a.heads = in.key_bias[0];
  a.batch_heads = in.query[0] * a.heads;
  a.size = in.size;
  a.table = in.key_bias[2];
  a.queries = map_of(in.query, a.table);
  a.keys = map_of(in.key, a.table);
  a.agent_count = in.grid * in.grid;
  a.block_count = ceil_div(a.agent_count, kKeysPerBlock);
  a.slice_length = ceil_div(a.keys.count, kMaxSlices * kKeysPerBlock) * kKeysPerBlock;
  a.slice_count = ceil_div(a.keys.count, a.slice_length);

  const int64_t batch_heads = a.batch_heads, blocks = batch_heads * a.block_count;
  const int pool_jobs = job_count(batch_heads * a.size * in.grid);
  const int gather_jobs = job_count(blocks * a.slice_count);
  const int merge_jobs = job_count(blocks * G);
  const int spread_jobs = job_count(batch_heads * ceil_div(a.queries.count, kTileRows));
  const size_t bytes = gather_jobs * sizeof(Slice<G>) + blocks * sizeof(AgentBlock<T, G>) +
                       pool_jobs * sizeof(float) * in.grid;

  const auto run = [=, grid = in.grid](void* output, void* workspace, void* stream) mutable {
    a.output = static_cast<T*>(output);
    a.slices = static_cast<Slice<G>*>(workspace);
    a.blocks = reinterpret_cast<AgentBlock<T, G>*>(a.slices + gather_jobs);
    float* agents = reinterpret_cast<float*>(a.blocks + blocks);
    a.agents = agents;
    const PoolArguments<T> pooling{a.query,
                                   agents,
                                   a.queries.height,
                                   a.queries.width,
                                   grid,
                                   pool_jobs,
                                   1 / std::sqrt(float(a.size))};
    launch_warps(pooling.width % kWide ? pool<T, 1> : pool<T, kWide>, pool_jobs, stream, pooling);
    launch_warps(gather<T, G, V>, gather_jobs, stream, a);
    launch_warps(merge<T, G>, merge_jobs, stream, a);
    launch_warps(spread<T, G, V>, spread_jobs, stream, a);
  };
  return {in.query.shape, bytes, run};
}

}  // namespace

Plan plan_agent_attention(const Call& call) {
  Inputs in;
  require(call.attribute(0) > 0, "grid must be positive");
  in.grid = at_most(call.attribute(0), kMaxGrid, "grid");
  in.query = call.input(0, "query", {kAny, kAny, kAny, kAny});
  in.key = call.input(1, "key", {in.query[0], in.query[1], kAny, kAny});
  in.value = call.input(2, "value", in.key.shape);
  in.key_bias = call.input(3, "key_bias", {kAny, in.grid * in.grid, kAny, kAny});
  in.query_bias = call.input(4, "query_bias", in.key_bias.shape);
  require(in.key_bias[2] == in.key_bias[3], "the bias tables must be square");
  at_most(in.key_bias[2], kMaxTable, "the side of a bias table");
  require(in.query[1] % in.key_bias[0] == 0, "the heads must divide the channels");
  in.size = at_most(in.query[1] / in.key_bias[0], kMaxHeadSize, "the head size");

  return for_type(call, [&](auto type) {
    using T = decltype(type);
    // Maps with an odd number of positions, and wide heads, are rare: they share one general form.
    const bool odd = in.query[2] * in.query[3] % 2 || in.key[2] * in.key[3] % 2;
    if (odd || in.size > 32) return plan<T, 8, 1>(in);
    return in.size <= 16 ? plan<T, 2, 2>(in) : plan<T, 4, 2>(in);
  });
}

}  // namespace shoalrt
