// Softmax over one row, for both kinds of attention and for cross-entropy.
#pragma once

#include "cpu/maths.h"
#include "cpu/matrix.h"

namespace rsvqa::RSVQA_ISA {

template <class T>
RSVQA_INLINE Sum<T> row_max(const T* row, int64_t size) {
  using A = Sum<T>;
  Vec<A> most = splat(A(-INFINITY));
  each_vector<A>(size, [&](int64_t i, auto count) RSVQA_LAMBDA {
    most = larger(most, first_lanes(load(row + i, count), count, A(-INFINITY)));
  });
  return max_lanes(most);
}

// Calls take(i, exp(row - shift)) for each vector, with zeros past the end, and returns the sum.
template <class T, class Take>
RSVQA_INLINE Sum<T> exponentiate(const T* row, int64_t size, Sum<T> shift, Take take) {
  Vec<Sum<T>> total = {};
  each_vector<Sum<T>>(size, [&](int64_t i, auto count) RSVQA_LAMBDA {
    const auto powers = first_lanes(exponential(load(row + i, count) - shift), count);
    take(i, powers);
    total += powers;
  });
  return sum_lanes(total);
}

// Turns a tile's row of scores into exp(scores - shift), and returns their sum.
template <class A>
RSVQA_INLINE A exponentiate(A* row, int64_t size, A shift) {
  return exponentiate(row, size, shift,
                      [&](int64_t i, Vec<A> powers) RSVQA_LAMBDA { store(row + i, powers); });
}

// Calls take(row, i, probabilities, count) for each vector of the softmax of each row of `scores`,
// which it overwrites. Each step runs over all rows before the next, so that their long chains of
// dependent instructions overlap.
template <class A, class Take>
RSVQA_INLINE void softmax(const Tile<A> scores, A* logsumexp, Take take) {
  Scratch scratch;
  A* sums = scratch.take<A>(scores.rows);
  for (int64_t r = 0; r < scores.rows; ++r) logsumexp[r] = row_max(scores[r], scores.columns);
  for (int64_t r = 0; r < scores.rows; ++r) {
    sums[r] = exponentiate(scores[r], scores.columns, logsumexp[r]);
  }
  for (int64_t r = 0; r < scores.rows; ++r) {
    const A inverse = 1 / sums[r];
    each_vector<A>(scores.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
      take(r, i, scores.load(r, i) * inverse, count);
    });
  }
  for (int64_t r = 0; r < scores.rows; ++r) logsumexp[r] += logarithm(sums[r]);
}

// The gradient of a row's scores, times `scale`, from that of its probabilities. `result` is a
// tile's row, and may be `gradient`.
template <class A>
RSVQA_INLINE void softmax_backward(const A* probabilities, const A* gradient, A* result,
                                   int64_t size, A scale) {
  const A mean = dot(probabilities, gradient, size);
  each_vector<A>(size, [&](int64_t i, auto count) RSVQA_LAMBDA {
    store(result + i, load(probabilities + i, count) * (load(gradient + i, count) - mean) * scale);
  });
}

}  // namespace rsvqa::RSVQA_ISA
