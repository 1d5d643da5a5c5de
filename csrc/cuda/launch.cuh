// The host side that every op shares: dtypes, scratch memory and launches.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "common/backend.h"

// Every kernel runs blocks of kThreads, with few enough registers for two blocks on an SM.
#define RSVQA_KERNEL __global__ void __launch_bounds__(kThreads, 2)
#define RSVQA_DEVICE __device__ __forceinline__

namespace rsvqa::cuda {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;

template <class T>
using Sum = std::conditional_t<sizeof(T) == 8, double, float>;

// Calls `body` with a value of the element type.
template <class Body>
void dispatch(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::float32:
      return body(float());
    case Dtype::float64:
      return body(double());
    case Dtype::bfloat16:
      return body(__nv_bfloat16());
    case Dtype::float16:
      return body(__half());
  }
}

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

constexpr int64_t blocks_for(int64_t threads) { return ceil_div(threads, kThreads); }

template <class T>
T* scratch(Context& context, int64_t count) {
  return static_cast<T*>(context.allocate(count * sizeof(T)));
}

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("a CUDA kernel failed: ") + cudaGetErrorString(error));
}

struct NoShared {};

// Gives each block one `Shared`, which the kernel reaches through shared<Shared>(). Grids have one
// dimension, because the other two stop at 65,535.
template <class Shared = NoShared, class... Parameters, class... Arguments>
void launch(Context& context, void (*kernel)(Parameters...), int64_t blocks,
            const Arguments&... arguments) {
  constexpr int bytes = std::is_empty_v<Shared> ? 0 : sizeof(Shared);
  static_assert(bytes <= 48 << 10, "every card gives a block 48 KB without being asked");
  if (blocks > INT32_MAX) throw std::length_error("too large for one CUDA grid: split the batch");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

extern __shared__ __attribute__((aligned(128))) unsigned char shared_bytes[];

template <class Shared>
RSVQA_DEVICE Shared& shared() {
  return *reinterpret_cast<Shared*>(shared_bytes);
}

// Splits a flat number into coordinates, the fastest first. What is left is the slowest.
struct Coordinates {
  int64_t rest;

  RSVQA_DEVICE int64_t next(int64_t size) {
    const int64_t whole = rest;
    rest = uint64_t(whole) / uint64_t(size);
    return whole - rest * size;
  }
};

RSVQA_DEVICE int64_t thread_number() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }

// A pointer from a parameter struct, with its element type.
template <class T>
__host__ __device__ const T* as(const void* pointer) {
  return static_cast<const T*>(pointer);
}

template <class T>
__host__ __device__ T* as(void* pointer) {
  return static_cast<T*>(pointer);
}

}  // namespace rsvqa::cuda
