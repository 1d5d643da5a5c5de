// Elementwise functions on vectors. float32 is within a few units in the last place; float64,
// which is for checking gradients, goes to the C library lane by lane.
#pragma once

#include "common/dropout.h"
#include "cpu/simd.h"

namespace rsvqa::RSVQA_ISA {

RSVQA_INLINE float logarithm(float x) { return __builtin_logf(x); }
RSVQA_INLINE double logarithm(double x) { return __builtin_log(x); }

// For x up to 88. Gives 0 below -80, so that products of its results are seldom subnormal.
RSVQA_INLINE Vec<float> exponential(Vec<float> x) {
  constexpr float rounder = 0x1.8p23f + 127;  // leaves n + 127 in the sum's lowest bits
  const Vec<float> shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  const Vec<float> r = x - n * 0x1.62e4p-1f - n * 1.42860682e-6f;  // ln 2, in two parts
  Vec<float> series = r * (1.f / 720) + 1.f / 120;
  series = (((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1.f;
  return x < -80.f ? Vec<float>{} : (series * r + 1.f) * Vec<float>(Vec<uint32_t>(shifted) << 23);
}

RSVQA_INLINE Vec<double> exponential(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_exp(x[i]);
  return x;
}

// log(1 + x) for x in [0, 1], as the series of 2 * atanh(x / (2 + x)).
RSVQA_INLINE Vec<float> log_one_plus(Vec<float> x) {
  const Vec<float> s = x / (x + 2.f), t = s * s;
  const Vec<float> tail = ((t * (2.f / 13) + 2.f / 11) * t + 2.f / 9) * t + 2.f / 7;
  return s * (((tail * t + 2.f / 5) * t + 2.f / 3) * t + 2.f);
}

RSVQA_INLINE Vec<double> log_one_plus(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_log1p(x[i]);
  return x;
}

template <class V>
RSVQA_INLINE V relu(V x) {
  return larger(V{}, x);
}

template <class V>
RSVQA_INLINE V sigmoid(V x) {
  const V small = exponential(-larger(x, -x));
  return (x < 0 ? small : V{} + 1) / (small + 1);
}

template <class V>
RSVQA_INLINE V hyperbolic_tangent(V x) {
  return 2 * sigmoid(2 * x) - 1;
}

// What dropout multiplies the vector at `column` by.
template <class A>
RSVQA_INLINE Vec<A> dropout_factors(const Dropout<A>& dropout, DropoutRow row, int64_t column) {
  const auto kept = row.keeps(lane_numbers<uint32_t, kLanes<A>>() + uint32_t(column));
  return __builtin_convertvector(kept, Vec<Integer<A>>) ? splat(dropout.scale) : Vec<A>{};
}

}  // namespace rsvqa::RSVQA_ISA
