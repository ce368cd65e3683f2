// Matrices held across a warp's registers, and their products on tensor cores.
//
// [Tile layout] Of an 8 x 8 matrix, each lane holds a Pair: row tile_row(), columns tile_column()
// and the next. A Tile is two such matrices. As the left operand or the result of a product they
// are rows 0-7 and 8-15. The right operand is a single 8 x 8 matrix, given transposed.
// The four lanes that share a row are a quad.
#pragma once

#include "common.cuh"

namespace shoalrt {

constexpr int kTileRows = 16;
constexpr int kTileColumns = 8;
constexpr int kQuad = 4;

SHOALRT_DEVICE int tile_row() { return lane() / kQuad; }
SHOALRT_DEVICE int tile_column() { return lane() % kQuad * 2; }

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, float>, float2, __half2>;

template <class T>
struct alignas(4 * sizeof(T)) Tile {
  Pair<T> part[2];
};

template <class T>
SHOALRT_DEVICE Pair<T> pair_of(float x, float y) {
  if constexpr (std::is_same_v<T, float>) {
    return {x, y};
  } else {
    return __floats2half2_rn(x, y);
  }
}

template <class T>
SHOALRT_DEVICE Tile<T> rounded(const Tile<float>& tile) {
  return {{pair_of<T>(tile.part[0].x, tile.part[0].y), pair_of<T>(tile.part[1].x, tile.part[1].y)}};
}

// The 16 x 8 matrix of `element(row, column)`.
template <class T, class Element>
SHOALRT_DEVICE Tile<T> make_tile(Element element) {
  Tile<T> tile;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = tile_row() + 8 * i;
    tile.part[i] = pair_of<T>(element(row, tile_column()), element(row, tile_column() + 1));
  }
  return tile;
}

// A tile from memory in one instruction. Copying __half2 by __half2 would take two.
template <class T>
SHOALRT_DEVICE Tile<T> load_tile(const Tile<T>& tile) {
  using Word = std::conditional_t<std::is_same_v<T, float>, float2, uint32_t>;
  const auto words = load<2>(reinterpret_cast<const Word*>(&tile));
  return {{bits_as<Pair<T>>(words.at[0]), bits_as<Pair<T>>(words.at[1])}};
}

// Elements `index`, which is even, and the next of a row of `length`; zero beyond its end or if
// the row is not `present`. They move V at a time, and V = 2 needs an even length. That is a
// template argument because a branch around each load would make it wait for the one before.
template <int V, class T>
SHOALRT_DEVICE Pair<T> load_pair(const T* row, int index, int length, bool present) {
  Pair<T> pair{};
  if constexpr (V == 2) {
    if (present && index < length) pair = *reinterpret_cast<const Pair<T>*>(row + index);
  } else {
    if (present && index < length) pair.x = row[index];
    if (present && index + 1 < length) pair.y = row[index + 1];
  }
  return pair;
}

template <int V, class T>
SHOALRT_DEVICE void store_pair(T* row, int index, int length, bool present, Pair<T> pair) {
  if constexpr (V == 2) {
    if (present && index < length) *reinterpret_cast<Pair<T>*>(row + index) = pair;
  } else {
    if (present && index < length) row[index] = pair.x;
    if (present && index + 1 < length) row[index + 1] = pair.y;
  }
}

// sum += a b^T.
SHOALRT_DEVICE void multiply_add(Tile<float>& sum, const Tile<__half>& a, __half2 b) {
  float d[4] = {sum.part[0].x, sum.part[0].y, sum.part[1].x, sum.part[1].y};
  const uint32_t left[2] = {bits_as<uint32_t>(a.part[0]), bits_as<uint32_t>(a.part[1])};
  mma_f16(d, left, bits_as<uint32_t>(b));
  sum = {{{d[0], d[1]}, {d[2], d[3]}}};
}

// TF32 keeps 11 bits of a float. Two of them keep 22.
SHOALRT_DEVICE void split_tf32(float value, uint32_t& high, uint32_t& low) {
  constexpr uint32_t kKept = 0xffffe000u, kHalfStep = 0x1000u;
  high = (bits_as<uint32_t>(value) + kHalfStep) & kKept;
  low = bits_as<uint32_t>(value - bits_as<float>(high)) & kKept;
}

// FP32 takes three TF32 products. That instruction gives a lane columns t and t + 4 where ours are
// 2t and 2t + 1, but the same holds for both operands, and a sum does not mind its order.
SHOALRT_DEVICE void multiply_add(Tile<float>& sum, const Tile<float>& a, float2 b) {
  float d[4] = {sum.part[0].x, sum.part[0].y, sum.part[1].x, sum.part[1].y};
  uint32_t a_high[4], a_low[4], b_high[2], b_low[2];
  split_tf32(a.part[0].x, a_high[0], a_low[0]);
  split_tf32(a.part[1].x, a_high[1], a_low[1]);
  split_tf32(a.part[0].y, a_high[2], a_low[2]);
  split_tf32(a.part[1].y, a_high[3], a_low[3]);
  split_tf32(b.x, b_high[0], b_low[0]);
  split_tf32(b.y, b_high[1], b_low[1]);
  mma_tf32(d, a_low, b_high);
  mma_tf32(d, a_high, b_low);
  mma_tf32(d, a_high, b_high);
  sum = {{{d[0], d[1]}, {d[2], d[3]}}};
}

}  // namespace shoalrt
