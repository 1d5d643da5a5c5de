// Small scalar rules that both back ends share. `A` is the sum type: float or double.
#pragma once

#include <math.h>
#include <stdint.h>

// Always inlined, so that the linker never picks a copy built for another instruction set.
#ifdef __CUDACC__
#define RSVQA_INLINE __host__ __device__ __forceinline__
#else
#define RSVQA_INLINE inline __attribute__((always_inline))
#endif

namespace rsvqa {

RSVQA_INLINE float round_down(float x) { return floorf(x); }
RSVQA_INLINE double round_down(double x) { return __builtin_floor(x); }
RSVQA_INLINE float square_root(float x) { return sqrtf(x); }
RSVQA_INLINE double square_root(double x) { return __builtin_sqrt(x); }

// The factor that normalises a row, from its sum of squares. NaN stays NaN.
template <class A>
RSVQA_INLINE A inverse_norm(A squares) {
  const A norm = square_root(squares);
  return norm < A(1e-12) ? A(0) : 1 / norm;
}

// The soft self-paced weight (Yuan et al. 2022, eq. 10).
template <class A>
RSVQA_INLINE A self_paced_weight(A loss, A age) {
  if (age == A(INFINITY)) return 1;
  if (age <= 0) return 0;
  const A weight = 1 - loss / age;
  return weight < 0 ? A(0) : weight;
}

}  // namespace rsvqa
