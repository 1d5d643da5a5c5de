// Vectors of the widest kind that this compilation's instruction set has.
//
// Every file that includes this one is compiled once per instruction set, into the namespace that
// RSVQA_ISA names. Such files use no function of the standard library or of torch: the linker keeps
// one copy of an inline function, and might keep the AVX-512 one.
#pragma once

#include <type_traits>
#include <utility>

#include "common/scalar.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace rsvqa::RSVQA_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

struct BFloat16 {
  uint16_t bits;
};

// The type in which values of type T are added up.
template <class T>
using Sum = std::conditional_t<sizeof(T) == 8, double, float>;

template <class E, int count>
struct VectorOf {
  typedef E type __attribute__((vector_size(count * sizeof(E))));
};
template <class A>
constexpr int kLanes = kVectorBytes / sizeof(A);
template <class A>
using Vec = typename VectorOf<A, kLanes<A>>::type;
template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class A>
using Integer = std::conditional_t<sizeof(A) == 8, int64_t, int32_t>;

RSVQA_INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
RSVQA_INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
RSVQA_INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
RSVQA_INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// Calls body(integral_constant<0>) ... body(integral_constant<count - 1>), so that arrays indexed
// by it stay in registers.
template <int count, class Body>
RSVQA_INLINE void unrolled(Body body) {
  [&]<int... i>(std::integer_sequence<int, i...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, i>{}), ...);
  }(std::make_integer_sequence<int, count>{});
}
#define RSVQA_LAMBDA __attribute__((always_inline))

template <class A>
RSVQA_INLINE Vec<A> splat(A x) {
  return x - Vec<A>{};  // unlike x + 0, this is exact for -0 and costs nothing
}

// (0, 1, 2, ...) in `count` lanes.
template <class E, int count>
RSVQA_INLINE auto lane_numbers() {
  return []<int... i>(std::integer_sequence<int, i...>) RSVQA_LAMBDA {
    return typename VectorOf<E, count>::type{E(i)...};
  }(std::make_integer_sequence<int, count>{});
}

// How many lanes an access covers: Whole, or an int from 0 to the width. Loads fill the other lanes
// with zeros, and neither loads nor stores touch the memory behind them.
struct Whole {};

// Calls body(first element, count) for each vector of a row of `size` sums.
template <class A, class Body>
RSVQA_INLINE void each_vector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + kLanes<A> <= size; i += kLanes<A>) body(i, Whole{});
  if (i < size) body(i, int(size - i));
}

// `v`, with `fill` in the lanes past the count.
template <class V>
RSVQA_INLINE V first_lanes(V v, Whole, Element<V> = 0) {
  return v;
}
template <class V>
RSVQA_INLINE V first_lanes(V v, int count, Element<V> fill = 0) {
  using I = Integer<Element<V>>;
  return lane_numbers<I, kLanes<I>>() < I(count) ? v : splat(fill);
}

template <class V, class E>
RSVQA_INLINE V load_bits(const E* from, Whole) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}
template <class V, class E>
RSVQA_INLINE V load_bits(const E* from, int count) {
#if defined(__AVX512F__)
  const uint64_t halves = (uint64_t(1) << (count * sizeof(E) / 2)) - 1;
  if constexpr (sizeof(V) == 64) return V(_mm512_maskz_loadu_epi16(halves, from));
  if constexpr (sizeof(V) == 32) return V(_mm256_maskz_loadu_epi16(halves, from));
#elif defined(__AVX2__)
  if constexpr (sizeof(E) >= 4) {
    const auto mask = lane_numbers<int32_t, 8>() < int32_t(count * sizeof(E) / 4);
    return V(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(mask)));
  } else if (count > 0) {  // whole pairs, and the last element by itself
    const auto mask = lane_numbers<int32_t, 4>() < count / 2;
    const V pairs = V(_mm_maskload_epi32(reinterpret_cast<const int*>(from), __m128i(mask)));
    const V last = V{} + __builtin_bit_cast(uint16_t, from[count - 1]);
    return lane_numbers<uint16_t, 8>() == uint16_t(count - 1) ? last : pairs;
  }
#endif
  V v = {};
#ifndef __AVX2__
  __builtin_memcpy(&v, from, count * sizeof(E));
#endif
  return v;
}

template <class V, class E>
RSVQA_INLINE void store_bits(E* to, V v, Whole) {
  __builtin_memcpy(to, &v, sizeof v);
}
template <class V, class E>
RSVQA_INLINE void store_bits(E* to, V v, int count) {
#if defined(__AVX512F__)
  const uint64_t halves = (uint64_t(1) << (count * sizeof(E) / 2)) - 1;
  if constexpr (sizeof(V) == 64) return _mm512_mask_storeu_epi16(to, halves, __m512i(v));
  if constexpr (sizeof(V) == 32) return _mm256_mask_storeu_epi16(to, halves, __m256i(v));
#endif
  // In pieces of fixed sizes: a call to memcpy would spill every vector register.
  const int bytes = count * sizeof(E);
  unrolled<5>([&](auto i) RSVQA_LAMBDA {
    constexpr int size = 2 << i;
    if constexpr (size >= sizeof(E) && size <= sizeof(V)) {
      const int done = bytes & ~(2 * size - 1);
      if (bytes & size) {
        __builtin_memcpy(reinterpret_cast<char*>(to) + done, reinterpret_cast<char*>(&v) + done,
                         size);
      }
    }
  });
}

using Halves = VectorOf<uint16_t, kLanes<float>>::type;

RSVQA_INLINE Vec<float> widen(Halves halves) {
#if defined(__AVX512F__)
  return Vec<float>(Vec<uint32_t>(_mm512_maskz_cvtepu16_epi32(-1, __m256i(halves))) << 16);
#elif defined(__AVX2__)
  return Vec<float>(Vec<uint32_t>(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  return Vec<float>(__builtin_convertvector(halves, Vec<uint32_t>) << 16);
#endif
}

// A float's bits rounded to the nearest bfloat16, ties to even. For scalars and vectors.
template <class U>
RSVQA_INLINE U round_bits(U bits) {
  const U rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  return (bits & 0x7fffffffu) > 0x7f800000u ? U{} + 0x7fc0u : rounded;
}

RSVQA_INLINE Halves narrow(Vec<float> v) {
#ifdef __AVX512BF16__
  return Halves(_mm512_cvtneps_pbh(v));
#else
  return __builtin_convertvector(round_bits(Vec<uint32_t>(v)), Halves);
#endif
}

template <class T, class Count = Whole>
RSVQA_INLINE Vec<Sum<T>> load(const T* from, Count count = {}) {
  if constexpr (sizeof(T) == 2) {
    return widen(load_bits<Halves>(from, count));
  } else {
    return load_bits<Vec<T>>(from, count);
  }
}

template <class T, class Count = Whole>
RSVQA_INLINE void store(T* to, Vec<Sum<T>> v, Count count = {}) {
  if constexpr (sizeof(T) == 2) {
    store_bits(to, narrow(v), count);
  } else {
    store_bits(to, v, count);
  }
}

// A count that makes `load` and `store` work on one scalar, for loops written for both.
struct Single {};

template <class T>
RSVQA_INLINE Sum<T> load(const T* from, Single) {
  if constexpr (sizeof(T) == 2) {
    return __builtin_bit_cast(float, uint32_t(from->bits) << 16);
  } else {
    return *from;
  }
}

template <class T>
RSVQA_INLINE void store(T* to, Sum<T> x, Single) {
  if constexpr (sizeof(T) == 2) {
    to->bits = uint16_t(round_bits(__builtin_bit_cast(uint32_t, x)));
  } else {
    *to = x;
  }
}

template <class A, class V, class Count = Whole>
RSVQA_INLINE void add_to(A* to, V v, Count count = {}) {
  store(to, load(to, count) + v, count);
}

// Lane i of the result is lane pick(i) of `a` followed by `b`.
template <class V, class Pick>
RSVQA_INLINE V shuffle(V a, V b, Pick) {
  using I = Integer<Element<V>>;
  return [&]<int... i>(std::integer_sequence<int, i...>) RSVQA_LAMBDA {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick{}(i)...);
#else
    return __builtin_shuffle(a, b, Vec<I>{Pick{}(i)...});
#endif
  }(std::make_integer_sequence<int, kLanes<I>>{});
}

// The larger of each pair; `b` where either is NaN.
template <class V>
RSVQA_INLINE V larger(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(a[0]) == 4) return _mm512_maskz_max_ps(-1, a, b);
#elif defined(__AVX2__)
  if constexpr (sizeof(a[0]) == 4) return _mm256_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <int step, class V, class Combine>
RSVQA_INLINE Element<V> fold_lanes(V v, Combine combine) {
  if constexpr (step == 0) {
    return v[0];
  } else {
    return fold_lanes<step / 2>(combine(v, shuffle(v, v, [](int i) { return i ^ step; })), combine);
  }
}

template <class V>
RSVQA_INLINE auto sum_lanes(V v) {
  if constexpr (std::is_floating_point_v<V>) {
    return v;
  } else {
    return fold_lanes<kLanes<Element<V>> / 2>(v, [](V a, V b) RSVQA_LAMBDA { return a + b; });
  }
}

// The sum of a row's vectors. Two registers take turns, so that additions overlap.
template <class A>
struct Total {
  Vec<A> next = {}, last = {};

  RSVQA_INLINE void operator+=(Vec<A> v) {
    const Vec<A> sum = next + v;
    next = last, last = sum;
  }
  RSVQA_INLINE A value() const { return sum_lanes(next + last); }
};

template <class V>
RSVQA_INLINE auto max_lanes(V v) {
  return fold_lanes<kLanes<Element<V>> / 2>(v, [](V a, V b) RSVQA_LAMBDA { return larger(a, b); });
}

// Each stage swaps the off-diagonal blocks of every square of 2 * step rows and lanes.
template <class V, int lanes, int step = lanes / 2>
RSVQA_INLINE void transpose(V (&rows)[lanes]) {
  if constexpr (step > 0) {
    unrolled<lanes>([&](auto r) RSVQA_LAMBDA {
      if constexpr (!(r & step)) {
        const V a = rows[r], b = rows[r + step];
        rows[r] = shuffle(a, b, [](int i) { return i & step ? lanes + i - step : i; });
        rows[r + step] = shuffle(a, b, [](int i) { return i & step ? lanes + i : i + step; });
      }
    });
    transpose<V, lanes, step / 2>(rows);
  }
}

}  // namespace rsvqa::RSVQA_ISA
