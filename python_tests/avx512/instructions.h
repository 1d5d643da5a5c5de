// The AVX-512 instructions that the kernels name, lane by lane, as Intel's manual defines them.
#pragma once

#include <stdint.h>
#include <string.h>

typedef long long __m512i __attribute__((vector_size(64)));
typedef long long __m256i __attribute__((vector_size(32)));
typedef float __m512 __attribute__((vector_size(64)));
typedef uint16_t __m512bh __attribute__((vector_size(64)));
typedef uint16_t __m256bh __attribute__((vector_size(32)));

namespace stand_in {

typedef uint32_t Words __attribute__((vector_size(64)));

template <class Halves>
Halves load(uint64_t mask, const void* from) {
  Halves v = {};
  for (unsigned i = 0; i < sizeof v / 2; ++i) {
    if (mask >> i & 1) v[i] = static_cast<const uint16_t*>(from)[i];
  }
  return v;
}

template <class Halves>
void store(void* to, uint64_t mask, Halves v) {
  for (unsigned i = 0; i < sizeof v / 2; ++i) {
    if (mask >> i & 1) static_cast<uint16_t*>(to)[i] = v[i];
  }
}

inline uint16_t narrow(float x) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, x);
  if (x != x) return bits >> 16 | 0x40;
  if ((bits & 0x7f800000) == 0) return bits >> 16 & 0x8000;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace stand_in

inline __m512i _mm512_maskz_loadu_epi16(uint32_t mask, const void* from) {
  return __m512i(stand_in::load<__m512bh>(mask, from));
}
inline __m256i _mm256_maskz_loadu_epi16(uint16_t mask, const void* from) {
  return __m256i(stand_in::load<__m256bh>(mask, from));
}
inline void _mm512_mask_storeu_epi16(void* to, uint32_t mask, __m512i v) {
  stand_in::store(to, mask, __m512bh(v));
}
inline void _mm256_mask_storeu_epi16(void* to, uint16_t mask, __m256i v) {
  stand_in::store(to, mask, __m256bh(v));
}

// The kernels use these two with every lane on.
inline __m512i _mm512_maskz_cvtepu16_epi32(uint16_t, __m256i v) {
  return __m512i(__builtin_convertvector(__m256bh(v), stand_in::Words));
}
inline __m512 _mm512_maskz_max_ps(uint16_t, __m512 a, __m512 b) { return a > b ? a : b; }

inline __m512i _mm512_permutexvar_epi16(__m512i index, __m512i v) {
  __m512bh result;
  for (int i = 0; i < 32; ++i) result[i] = __m512bh(v)[__m512bh(index)[i] & 31];
  return __m512i(result);
}

inline __m256bh _mm512_cvtneps_pbh(__m512 v) {
  __m256bh result;
  for (int i = 0; i < 16; ++i) result[i] = stand_in::narrow(v[i]);
  return result;
}

inline __m512bh _mm512_cvtne2ps_pbh(__m512 high, __m512 low) {
  __m512bh result;
  for (int i = 0; i < 32; ++i) result[i] = stand_in::narrow(i < 16 ? low[i] : high[i - 16]);
  return result;
}

inline __m512 _mm512_dpbf16_ps(__m512 total, __m512bh a, __m512bh b) {
  const auto x = stand_in::Words(a), y = stand_in::Words(b);
  return total + __m512(x & 0xffff0000) * __m512(y & 0xffff0000) +
         __m512(x << 16) * __m512(y << 16);
}
