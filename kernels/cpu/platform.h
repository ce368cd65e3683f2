// The part of CUDA C++ that the kernels use, for a host compiler. See scheduler.h for the model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __expf expf
#define __logf logf

namespace shoalrt {

using cpu::blockDim;
using cpu::blockIdx;
using cpu::threadIdx;
using std::max;
using std::min;

using __half = _Float16;
struct alignas(4) __half2 {
  __half x, y;
};
struct alignas(8) float2 {
  float x, y;
};

inline __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

// Fibers take turns, so nothing can come between the read and the write.
inline void atomicAdd(unsigned* address, unsigned value) { *address += value; }

inline void __syncthreads(int line = __builtin_LINE()) { cpu::wait_for_block(line); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int line = __builtin_LINE()) {
  struct Lane {
    T given, taken;
    int source;
  } mine{value, value, source % cpu::kLanes};
  if (mask != ~0u) cpu::fail("only whole warps can shuffle in the CPU build");
  cpu::wait_for_warp(line, &mine, [](void* const* lanes) {
    for (int i = 0; i < cpu::kLanes; ++i) {
      Lane& lane = *static_cast<Lane*>(lanes[i]);
      lane.taken = static_cast<Lane*>(lanes[lane.source])->given;
    }
  });
  return mine.taken;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits, line);
}

template <class Arguments>
void launch(void (*kernel)(Arguments), int blocks, int threads, size_t shared_bytes,
            void* /*stream*/, const Arguments& arguments) {
  cpu::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments); });
}

// There is no __shared__: this way AddressSanitizer guards every block's memory.
using cpu::shared_memory;

void mma_f16(float (&d)[4], const uint32_t (&a)[2], uint32_t b);
void mma_tf32(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

}  // namespace shoalrt
