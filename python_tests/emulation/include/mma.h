// The 16x16x16 wmma calls. CUDA leaves the layout of a fragment unspecified, so this one is
// scrambled: a kernel that relies on any layout gets wrong results.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

namespace emulation {

// The row-major position in the 16x16 matrix of a lane's i-th element.
constexpr int position(int lane, int i) { return ((lane * 8 + i) * 91 + 17) % 256; }

void multiply_accumulate(float* sums, const float* a, const float* b);

}  // namespace emulation

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  float x[8];
};

template <class Layout, class T>
T& element(T* matrix, unsigned stride, int i) {
  emulation::require(reinterpret_cast<uintptr_t>(matrix) % 32 == 0 && stride * sizeof(T) % 16 == 0,
                     "wmma needs a 32-byte aligned matrix with a stride of whole 16 bytes");
  const int at = emulation::position(threadIdx.x % 32, i), row = at / 16, column = at % 16;
  return matrix[std::is_same_v<Layout, row_major> ? row * stride + column : column * stride + row];
}

template <class Fragment>
void fill_fragment(Fragment& fragment, float value) {
  for (float& x : fragment.x) x = value;
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& to, const T* from, unsigned stride) {
  for (int i = 0; i < 8; ++i) to.x[i] = element<Layout>(from, stride, i);
}

inline void store_matrix_sync(float* to, const fragment<accumulator, 16, 16, 16, float>& from,
                              unsigned stride, layout_t) {
  for (int i = 0; i < 8; ++i) element<row_major>(to, stride, i) = from.x[i];
}

template <class Sums, class A, class B>
void mma_sync(Sums& result, const A& a, const B& b, const Sums& sums) {
  result = sums;
  emulation::multiply_accumulate(result.x, a.x, b.x);
}

}  // namespace nvcuda::wmma
