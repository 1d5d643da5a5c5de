// Dropout masks as a pure function of (seed, row, column), so that backward draws the same mask
// again and no mask is ever stored.
#pragma once

#include "common/scalar.h"

namespace rsvqa {

// One row's mask.
struct DropoutRow {
  uint32_t start, salt, threshold;

  // `U` is uint32_t, or a vector of them; the result is a bool, or a vector mask.
  template <class U>
  RSVQA_INLINE auto keeps(U column) const {
    U x = column + start;
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15) ^ salt) * 0x846ca68bu;
    return (x ^ (x >> 16)) >= threshold;
  }
};

template <class A>
struct Dropout {
  uint64_t seed;
  uint32_t threshold;
  A scale;  // of the elements that are kept

  // Without a seed, everything is kept.
  RSVQA_INLINE Dropout(const int64_t* seed_pointer, double p)
      : seed(seed_pointer ? uint64_t(*seed_pointer) : 0),
        threshold(seed_pointer ? uint32_t(p * 4294967295.0) : 0),
        scale(!seed_pointer ? A(1) : A(p < 1 ? 1 / (1 - p) : 0)) {}

  // The mixing function is SplitMix64's.
  RSVQA_INLINE DropoutRow row(int64_t number) const {
    uint64_t x = seed + uint64_t(number + 1) * 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    x ^= x >> 31;
    return {uint32_t(x), uint32_t(x >> 32), threshold};
  }
};

}  // namespace rsvqa
