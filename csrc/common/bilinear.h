// The geometry of affine_grid and bilinear grid_sample, one axis at a time. Branch-free but for
// `padding`, so that the CPU's loops over pixels vectorise.
#pragma once

#include "common/params.h"
#include "common/scalar.h"

namespace rsvqa {

template <class A>
RSVQA_INLINE bool is_finite_theta(const A* theta) {
  A zero = 0;
  for (int i = 0; i < 6; ++i) zero += theta[i] - theta[i];
  return zero == 0;
}

// Where output pixel `i` of `size` lies in [-1, 1]. With x and y from here, the source point is
// (theta[0] * x + theta[1] * y + theta[2], theta[3] * x + theta[4] * y + theta[5]).
template <class A>
RSVQA_INLINE A grid_position(int32_t i, int32_t size, bool align_corners) {
  const int32_t span = size - int32_t(align_corners && size > 1);
  return A(2 * i + 1 - size) / A(span);
}

// The two pixels on either side of a source position. One that lies outside the map has index -1,
// weight 0 and slope 0, and must not be read.
template <class A>
struct Taps {
  int32_t index[2];
  A weight[2];
  A slope[2];  // d weight / d position
};

// Any `position` is safe here, even one that has overflowed to infinity or NaN.
template <class A>
RSVQA_INLINE Taps<A> bilinear_taps(A position, int32_t size, bool align_corners, Padding padding) {
  const A last = A(size - 1), span = A(size - int32_t(align_corners));
  A slope = span / 2, x = position * slope + last / 2;

  if (padding == Padding::reflection) {
    // A triangle wave of period 2 * span, which turns at the map's two edges.
    const A edge = (last - span) / 2, period = span > 0 ? 2 * span : A(1);
    const A phase = (x - edge) - period * round_down((x - edge) / period);
    x = edge + (phase > span ? period - phase : phase);
    slope = phase > span ? -slope : slope;
  }
  const A low = padding == Padding::zeros ? A(-2) : A(0), high = last - low;
  slope = (x > low) & (x < high) ? slope : A(0);
  x = x > low ? x : low;
  x = x < high ? x : high;

  const A before = round_down(x), fraction = x - before;
  const int32_t first = int32_t(before);
  const bool has_first = uint32_t(first) < uint32_t(size);
  const bool has_second = uint32_t(first + 1) < uint32_t(size);
  return {{has_first ? first : -1, has_second ? first + 1 : -1},
          {has_first ? 1 - fraction : A(0), has_second ? fraction : A(0)},
          {has_first ? -slope : A(0), has_second ? slope : A(0)}};
}

}  // namespace rsvqa
