// What the kernels need beyond plain CUDA C++. cpu/platform.h offers the same without a GPU.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "failure.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "The kernels need compute capability 8.0 or later, for TF32 tensor cores."
#endif

namespace shoalrt {

template <class Arguments>
void launch(void (*kernel)(Arguments), int blocks, int threads, size_t shared_bytes, void* stream,
            const Arguments& arguments) {
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments);
  if (const cudaError_t error = cudaGetLastError()) {
    throw Failure(SHOALRT_FAILED,
                  std::string("CUDA refused the launch: ") + cudaGetErrorString(error));
  }
}

// The block's `shared_bytes`.
__device__ inline void* shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

// The two tensor-core instructions, d += a b with d and a 16 x 8 and b 8 x 8. Unlike wmma, they
// document which lane holds which element, so a softmax can work on their registers.
__device__ inline void mma_f16(float (&d)[4], const uint32_t (&a)[2], uint32_t b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(b));
}

__device__ inline void mma_tf32(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace shoalrt
