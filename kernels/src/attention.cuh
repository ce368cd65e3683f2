// Softmax attention for the 16 queries of a warp, with scores that never leave its registers.
// See [Tile layout] in tile.cuh. A head has G groups of 8 channels, padded with zeros.
#pragma once

#include "tile.cuh"

namespace shoalrt {

constexpr int kKeysPerBlock = 16;

// 16 queries by 16 keys, as keys 0-7 and 8-15.
struct Scores {
  Tile<float> tiles[2];

  // Adds queries keys^T.
  template <class T>
  SHOALRT_DEVICE void add_product(const Tile<T>& queries, const Tile<T>& keys) {
    multiply_add(tiles[0], queries, keys.part[0]);
    multiply_add(tiles[1], queries, keys.part[1]);
  }

  // The score of this lane's query `i` (0 or 1) and its key `j` (0 to 3).
  SHOALRT_DEVICE float& at(int i, int j) {
    float2& pair = tiles[j / 2].part[i];
    return j % 2 ? pair.y : pair.x;
  }

  // Which of the 16 keys this lane's key `j` is.
  static SHOALRT_DEVICE int key(int j) { return j / 2 * 8 + tile_column() + j % 2; }

  // Takes out of the softmax each key for which `padding(key)`.
  template <class Padding>
  SHOALRT_DEVICE void mask(Padding padding) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (padding(key(j))) at(0, j) = at(1, j) = -INFINITY;
    }
  }
};

// 16 keys and their values as one kernel leaves them for another: lane by lane, so that loads are
// coalesced. Every warp of a head reads the same few blocks, which therefore stay in L1.
// A tile of values is transposed: its rows are channels, and its parts keys 0-7 and 8-15.
template <class T, int G>
struct KeyBlock {
  Tile<T> keys[G][kWarp], values[G][kWarp];

  SHOALRT_DEVICE void add_scores(Scores& scores, const Tile<T> (&queries)[G]) const {
#pragma unroll
    for (int g = 0; g < G; ++g) scores.add_product(queries[g], load_tile(keys[g][lane()]));
  }

  SHOALRT_DEVICE Tile<T> value_tile(int group) const { return load_tile(values[group][lane()]); }
};

// The running state of a softmax and of its weighted sum, for this lane's two queries.
template <int G>
struct OnlineSoftmax {
  float peak[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // of exp(score - peak); the lanes of a quad each hold a share
  Tile<float> sums[G] = {};

  // Moves query `i` to a peak of at least `score`, on which its quad must agree.
  SHOALRT_DEVICE void raise_peak(int i, float score) {
    const float raised = fmaxf(peak[i], score);
    scale(i, __expf(peak[i] - raised));
    peak[i] = raised;
  }

  SHOALRT_DEVICE void scale(int i, float factor) {
    total[i] *= factor;
#pragma unroll
    for (Tile<float>& sum : sums) sum.part[i].x *= factor, sum.part[i].y *= factor;
  }

  // Takes in N blocks of keys, of which the first ever given must have a finite score.
  // `values(block, group)` is a tile of values, as in KeyBlock.
  template <class T, int N, class Values>
  SHOALRT_DEVICE void add(Scores (&scores)[N], Values values) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float highest = -INFINITY;
#pragma unroll
      for (int j = 0; j < 4 * N; ++j) highest = fmaxf(highest, scores[j / 4].at(i, j % 4));
      raise_peak(i, max_across(kQuad, highest));
#pragma unroll
      for (int j = 0; j < 4 * N; ++j) {
        float& score = scores[j / 4].at(i, j % 4);
        score = __expf(score - peak[i]);
        total[i] += score;
      }
    }
#pragma unroll
    for (int block = 0; block < N; ++block) {
      const Tile<T> first = rounded<T>(scores[block].tiles[0]);
      const Tile<T> second = rounded<T>(scores[block].tiles[1]);
#pragma unroll
      for (int g = 0; g < G; ++g) {
        const Tile<T> tile = values(block, g);
        multiply_add(sums[g], first, tile.part[0]);
        multiply_add(sums[g], second, tile.part[1]);
      }
    }
  }

  SHOALRT_DEVICE float whole_total(int i) const { return sum_across(kQuad, total[i]); }
};

}  // namespace shoalrt
