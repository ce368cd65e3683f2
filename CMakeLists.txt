# Builds the library of fused kernels. See docs/kernels.md.
cmake_minimum_required(VERSION 3.25)
project(shoalrt LANGUAGES CXX)

option(SHOALRT_CPU "Build the kernels for the CPU instead, to test them without a GPU" OFF)
option(SHOALRT_SANITIZE "Check memory accesses and their alignment in the CPU build" OFF)
option(SHOALRT_STRICT "Fail on any warning, register spill or use of local memory" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(NOT SHOALRT_CPU)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # 90 also embeds PTX, which the driver compiles for later GPUs.
    set(CMAKE_CUDA_ARCHITECTURES 89-real 90 CACHE STRING "The GPUs to compile for")
  endif()
  enable_language(CUDA)
endif()

set(kernels
  kernels/src/agent_attention.cu
  kernels/src/aggregated_attention.cu
  kernels/src/axial_pool.cu
  kernels/src/gems_pool.cu
)
add_library(shoalrt_kernels SHARED ${kernels} kernels/src/call.cpp kernels/src/interface.cpp)
target_include_directories(shoalrt_kernels PUBLIC kernels/include PRIVATE kernels/src)
target_compile_definitions(shoalrt_kernels PRIVATE SHOALRT_ON_GPU=$<NOT:$<BOOL:${SHOALRT_CPU}>>)
set_target_properties(shoalrt_kernels PROPERTIES
  DEFINE_SYMBOL SHOALRT_BUILDING
  CXX_STANDARD 17
  CUDA_STANDARD 17
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  CUDA_RUNTIME_LIBRARY Static
  COMPILE_WARNING_AS_ERROR ${SHOALRT_STRICT}
  # The empty expression stops Visual Studio from adding a folder for the configuration.
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}$<0:>
)

if(SHOALRT_CPU)
  target_sources(shoalrt_kernels PRIVATE kernels/cpu/scheduler.cpp kernels/cpu/tensor_cores.cpp)
  target_include_directories(shoalrt_kernels PRIVATE kernels/cpu)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  # Kernels view memory through wider types, as CUDA code does, and say `#pragma unroll`.
  target_compile_options(shoalrt_kernels PRIVATE
    -fno-strict-aliasing -Wall -Wextra -Wno-unknown-pragmas
  )
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    target_compile_options(shoalrt_kernels PRIVATE -mf16c)
  endif()
  if(SHOALRT_SANITIZE)
    set(sanitizers -fsanitize=address,alignment,bounds -fno-sanitize-recover=all)
    target_compile_options(shoalrt_kernels PRIVATE ${sanitizers} -O1 -g1)
    target_link_options(shoalrt_kernels PRIVATE ${sanitizers})
  else()
    target_compile_options(shoalrt_kernels PRIVATE -O2)
  endif()
else()
  target_include_directories(shoalrt_kernels PRIVATE kernels/cuda)
  # Flushing FP32 denormals takes three instructions off each exponential and logarithm.
  set(cuda_options --ftz=true --ptxas-options=--warn-on-spills,--warn-on-local-memory-usage)
  target_compile_options(shoalrt_kernels PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
  # Into the Python package, where shoalrt.kernels looks for it.
  install(TARGETS shoalrt_kernels
    LIBRARY DESTINATION shoalrt
    RUNTIME DESTINATION shoalrt
    ARCHIVE DESTINATION lib EXCLUDE_FROM_ALL
  )
endif()
