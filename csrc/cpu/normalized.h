// The two halves of mixed = relu(normalize(keys) + normalize(guide)), and their gradients.
#pragma once

#include "cpu/matrix.h"

namespace rsvqa::RSVQA_ISA {

// Writes a row of a tile, with zeros after its end.
template <class T>
RSVQA_INLINE void normalize(const T* row, int64_t size, Sum<T>* result) {
  const Sum<T> factor = inverse_norm(dot(row, row, size));
  each_vector<Sum<T>>(size, [&](int64_t i, auto count)
                                RSVQA_LAMBDA { store(result + i, load(row + i, count) * factor); });
}

template <class T>
Tile<Sum<T>> normalized(Scratch& scratch, const Matrix<T> rows) {
  const Tile<Sum<T>> result(scratch, rows.rows, rows.columns);
  for (int64_t r = 0; r < rows.rows; ++r) normalize(rows[r], rows.columns, result[r]);
  return result;
}

// The gradient of `row` from that of its normalised form. `result` may be `gradient`.
template <class T, class R>
void normalize_backward(const T* row, const Sum<T>* gradient, int64_t size, R* result) {
  const Sum<T> factor = inverse_norm(dot(row, row, size));
  const Sum<T> along = dot(row, gradient, size) * factor * factor;
  each_vector<Sum<T>>(size, [&](int64_t i, auto count) RSVQA_LAMBDA {
    store(result + i, (load(gradient + i, count) - load(row + i, count) * along) * factor, count);
  });
}

}  // namespace rsvqa::RSVQA_ISA
