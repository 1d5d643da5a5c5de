// The part of CUDA's runtime and language that the kernels use, for a host compiler.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __host__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
using cudaStream_t = struct Stream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulation {

void require(bool condition, const char* rule);
cudaError_t run(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* state);

// What one lane offers to its warp: a shuffled value, or its share of two matrix fragments.
struct Offer {
  float words[16];
};

// Waits for all 32 lanes and returns their offers.
const Offer* exchange(unsigned mask, const void* offer, size_t bytes);

}  // namespace emulation

void __syncthreads();
const char* cudaGetErrorString(cudaError_t error);

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  const auto* offers = emulation::exchange(mask, &value, sizeof value);
  std::memcpy(&value, &offers[lane % 32], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ lanes);
}

unsigned __match_any_sync(unsigned mask, int value);
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// Integers only: floating-point atomics would make a sum depend on timing.
template <class T>
T atomicAdd(T* sum, T term) {
  return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel takes at most 4 KB of parameters");
  const auto thread = [&] { kernel(arguments...); };
  return emulation::run(
      *config, [](const void* call) { (*static_cast<decltype(&thread)>(call))(); }, &thread);
}
