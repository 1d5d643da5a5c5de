// The tensor cores' 16x16 operands, and their way from shared memory into registers.
#pragma once

#include <mma.h>

#include "cuda/vector.cuh"

namespace rsvqa::cuda {

namespace wmma = nvcuda::wmma;

// Turing's tensor cores have no bfloat16.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
template <class T>
constexpr bool kOnTensorCores = std::is_same_v<T, __half>;
#else
template <class T>
constexpr bool kOnTensorCores = sizeof(T) == 2;
#endif

template <class Use, class T, bool RowMajor>
using Fragment = wmma::fragment<Use, 16, 16, 16, T,
                                std::conditional_t<RowMajor, wmma::row_major, wmma::col_major>>;

template <class Use, bool RowMajor, class T>
RSVQA_DEVICE Fragment<Use, T, RowMajor> load_fragment(const T* corner, int stride) {
  Fragment<Use, T, RowMajor> fragment;
  wmma::load_matrix_sync(fragment, corner, stride);
  return fragment;
}

// In bfloat16, nvcc loses track of the address being shared, and makes four generic loads and four
// transposes where float16 gets one ldmatrix. This is the same instruction with the space named.
#if __CUDA_ARCH__ >= 800
#define RSVQA_LOAD(operand, layout)                                             \
  asm volatile("wmma.load." operand ".sync.aligned." layout                     \
               ".m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;"             \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
               : "r"(uint32_t(__cvta_generic_to_shared(corner))), "r"(stride)   \
               : "memory")

template <class Use, bool RowMajor>
RSVQA_DEVICE auto load_fragment(const __nv_bfloat16* corner, int stride) {
  constexpr bool left = std::is_same_v<Use, wmma::matrix_a>;
  uint32_t words[4];
  if constexpr (left && RowMajor) RSVQA_LOAD("a", "row");
  if constexpr (left && !RowMajor) RSVQA_LOAD("a", "col");
  if constexpr (!left && RowMajor) RSVQA_LOAD("b", "row");
  if constexpr (!left && !RowMajor) RSVQA_LOAD("b", "col");
  return same_bits<Fragment<Use, __nv_bfloat16, RowMajor>>(words);
}
#undef RSVQA_LOAD
#endif

}  // namespace rsvqa::cuda
