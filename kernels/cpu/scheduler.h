// Runs a one-dimensional CUDA grid on the calling thread, with a fiber for each CUDA thread.
//
// Blocks run one after another. Within a block each warp runs as far as it can before the next
// one starts, which is the order that a missing barrier survives least. Shared memory starts as
// NaN. SHOALRT_THREAD_ORDER sets the order of blocks, warps and lanes: 0 forward (the default),
// 1 backward, and anything else the seed of a shuffle.
//
// The model is stricter than CUDA: a launch fails unless all lanes of a warp reach each shuffle
// together, and all threads of a block each barrier.
#pragma once

#include <cstddef>
#include <functional>

namespace shoalrt::cpu {

constexpr int kLanes = 32;

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, blockDim;

void run_grid(int blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel);

// The rest is for a running kernel. `line` tells one call from another.

void* shared_memory();

void wait_for_block(int line);

// Once the whole warp waits, `exchange` is called once with every lane's `operands`.
using Exchange = void (*)(void* const* operands);
void wait_for_warp(int line, void* operands, Exchange exchange);

// Makes the launch fail.
void fail(const char* why);

}  // namespace shoalrt::cpu
