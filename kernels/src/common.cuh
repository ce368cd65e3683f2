// Small pieces that every kernel uses: wide loads, warp reductions and template dispatch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "call.h"
#include "platform.h"

#define SHOALRT_DEVICE __device__ __forceinline__

namespace shoalrt {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a - 1) / b + 1; }

SHOALRT_DEVICE int lane() { return threadIdx.x % kWarp; }

template <class To, class From>
SHOALRT_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// Neighbouring values that move in one instruction.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

template <int N, class T>
SHOALRT_DEVICE Vector<T, N> load(const T* address) {
  return *reinterpret_cast<const Vector<T, N>*>(address);
}

// Over each aligned group of `lanes` lanes, a power of two. Every lane gets its group's result.
template <class T>
SHOALRT_DEVICE T sum_across(int lanes, T value) {
  for (int step = 1; step < lanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

SHOALRT_DEVICE float max_across(int lanes, float value) {
  for (int step = 1; step < lanes; step *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// For kernels whose warps work alone: each takes the job `warp_index()`, if there is one.
constexpr int kWarpsPerBlock = 4;
constexpr int kWarpJobThreads = kWarpsPerBlock * kWarp;

SHOALRT_DEVICE int warp_index() { return blockIdx.x * kWarpsPerBlock + threadIdx.x / kWarp; }

inline int job_count(int64_t jobs) { return at_most(jobs, INT32_MAX, "the number of tiles"); }

template <class Arguments>
void launch_warps(void (*kernel)(Arguments), int jobs, void* stream, const Arguments& arguments) {
  launch(kernel, ceil_div(jobs, kWarpsPerBlock), kWarpJobThreads, 0, stream, arguments);
}

// Calls `plan` with a value of the call's type.
template <class Planner>
Plan for_type(const Call& call, Planner plan) {
  return call.dtype() == SHOALRT_FLOAT16 ? plan(__half{}) : plan(float{});
}

}  // namespace shoalrt
