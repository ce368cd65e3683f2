/* The fused operations of shoalrt, behind one C interface.
 *
 * An operation is named by the op_type of its node in a fused graph. Its inputs and integer
 * attributes come in the order of its PyTorch definition in shoalrt_export.ops, which is also
 * the specification of what it computes. Every function may be called from any thread.
 */
#ifndef SHOALRT_KERNELS_H
#define SHOALRT_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define SHOALRT_API __attribute__((visibility("default")))
#elif defined(SHOALRT_BUILDING)
#define SHOALRT_API __declspec(dllexport)
#else
#define SHOALRT_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Raised whenever a declaration here, or the inputs of an operation, change. */
#define SHOALRT_INTERFACE_VERSION 1
#define SHOALRT_MAX_RANK 6
/* Feature maps, the output and the workspace must start at a multiple of this many bytes. Weights
 * need only the alignment of their elements, since TensorRT promises none for its constants. */
#define SHOALRT_ALIGNMENT 16

typedef enum { SHOALRT_FLOAT32 = 0, SHOALRT_FLOAT16 = 1 } shoalrt_dtype;

typedef enum {
  SHOALRT_OK = 0,
  SHOALRT_INVALID = 1,     /* the arguments contradict the operation's definition */
  SHOALRT_UNSUPPORTED = 2, /* the definition allows them, but the kernel does not */
  SHOALRT_FAILED = 3       /* CUDA refused the launch */
} shoalrt_status;

/* A contiguous, row-major tensor in device memory. */
typedef struct {
  void* data;
  int32_t dtype; /* a shoalrt_dtype */
  int32_t rank;
  int64_t shape[SHOALRT_MAX_RANK];
} shoalrt_tensor;

/* One use of an operation. */
typedef struct {
  const char* op_type;
  const shoalrt_tensor* inputs;
  const int64_t* attributes;
  int32_t input_count;
  int32_t attribute_count;
} shoalrt_call;

/* The SHOALRT_INTERFACE_VERSION that the library was built with. */
SHOALRT_API int32_t shoalrt_interface_version(void);

/* 1 in the CUDA build. 0 in the CPU build, which is for tests and takes host pointers. */
SHOALRT_API int32_t shoalrt_runs_on_gpu(void);

/* Checks that a kernel supports the call, and gives the scratch memory that it needs.
 * It reads no tensor's data and needs no GPU, so it can be asked while an engine is built. */
SHOALRT_API shoalrt_status shoalrt_workspace_bytes(const shoalrt_call* call, size_t* bytes);

/* Queues the call on `stream` (a cudaStream_t) of the current device. It neither allocates nor
 * synchronises, so a CUDA graph can capture it. The workspace may hold anything beforehand, and
 * may be null if none is needed. The output must not overlap an input. */
SHOALRT_API shoalrt_status shoalrt_launch(const shoalrt_call* call, const shoalrt_tensor* output,
                                          void* workspace, void* stream);

/* Why this thread's latest failed call failed. Valid until its next call. */
SHOALRT_API const char* shoalrt_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
