// Small kernels with one fault each, to show that the emulation notices it. Prints one result.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <cstdio>
#include <string_view>
#include <vector>

namespace rsvqa::cuda {
extern __shared__ unsigned char shared_bytes[];
}

namespace {

std::string_view fault;

// Each thread gets the number of its counterpart in the other warp.
__global__ void swap_warps(float* result) {
  auto* numbers = reinterpret_cast<float*>(rsvqa::cuda::shared_bytes + (fault == "misaligned"));
  numbers[threadIdx.x + (fault == "shared overrun")] = threadIdx.x;
  if (fault == "lane leaves" && threadIdx.x == 5) return;
  if (fault == "warp leaves" && threadIdx.x >= 32) return;
  if (fault != "no barrier") __syncthreads();
  result[threadIdx.x + (fault == "global overrun")] = numbers[threadIdx.x ^ 32];

  if (fault == "fragment stride") {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    load_matrix_sync(left, reinterpret_cast<const __half*>(numbers), 4);
  }
}

}  // namespace

int main(int, char** arguments) {
  fault = arguments[1];
  cudaLaunchConfig_t config{};
  config.gridDim = fault == "empty grid" ? 0 : fault == "large grid" ? 1u << 31 : 1;
  config.blockDim = fault == "large block" ? 2048 : 64;
  config.dynamicSmemBytes = fault == "large shared" ? 49 << 10 : 64 * sizeof(float);
  std::vector<float> result(64);
  if (const cudaError_t error = cudaLaunchKernelEx(&config, swap_warps, result.data())) {
    std::puts(cudaGetErrorString(error));
  } else {
    std::printf("result: %g %g\n", fabs(result[1]), fabs(result[33]));
  }
}
