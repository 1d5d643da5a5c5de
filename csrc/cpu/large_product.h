// A product of whole matrices on all threads, in blocks that stay in the second-level cache.
#pragma once

#include "cpu/parallel.h"
#include "cpu/product.h"

namespace rsvqa::RSVQA_ISA {

template <class T>
struct Factor {
  Matrix<T> stored;
  bool transposed;

  int64_t columns() const { return transposed ? stored.rows : stored.columns; }
  Matrix<T> block(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    return transposed ? stored.some_rows(column, columns).some_columns(row, rows)
                      : stored.some_rows(row, rows).some_columns(column, columns);
  }
};

template <class T>
Factor<T> as_is(Matrix<T> matrix) {
  return {matrix, false};
}
template <class T>
Factor<T> transposed(Matrix<T> matrix) {
  return {matrix, true};
}

// out = a @ b + offsets
template <class W, class L, class R, class T>
void large_product(Context& context, const Factor<L> a, const Factor<R> b, const Matrix<T> out,
                   const Sum<T>* offsets = nullptr) {
  using A = Sum<T>;
  constexpr int64_t block_rows = 16 * kTileRows, block_columns = 256,
                    most_depth = 512 * kPerWord<W>;
  const int64_t depth = a.columns();
  const int64_t block_depth = round_up(divide_up(depth, divide_up(depth, most_depth)), 32);
  const bool needs_sums = !std::is_same_v<T, A> && depth > block_depth;

  const auto compute = [&](int64_t top, int64_t height, int64_t column, int64_t width) {
    Scratch outer;
    const Matrix<T> to = out.some_rows(top, height).some_columns(column, width);
    const Tile<A> sums(outer, needs_sums ? height : 0, width);
    for (int64_t k = 0; k < depth; k += block_depth) {
      Scratch middle;
      const Matrix<R> panels = b.block(k, block_depth, column, width);
      const auto rhs =
          b.transposed ? right_transposed<W>(middle, panels) : right<W>(middle, panels);
      const Finish<A> finish{.offsets = offsets && k == 0 ? offsets + column : nullptr,
                             .accumulate = k > 0};
      for (int64_t row = 0; row < height; row += block_rows) {
        Scratch inner;
        const Matrix<L> rows = a.block(top + row, min(block_rows, height - row), k, block_depth);
        const auto lhs = a.transposed ? left_transposed<W>(inner, rows) : left<W>(inner, rows);
        if (!needs_sums) {
          multiply(lhs, rhs, to.some_rows(row, block_rows), finish);
          continue;
        }
        multiply(lhs, rhs, sums.some_rows(row, block_rows), finish);
        if (k + block_depth >= depth)
          copy(sums.some_rows(row, block_rows), to.some_rows(row, block_rows));
      }
    }
  };

  // Each thread packs all of the operand that is not divided, so the longer side is.
  const bool by_rows = out.rows > out.columns;
  const int64_t unit = by_rows ? kTileRows : kPanel<W>;
  const int64_t length = by_rows ? out.rows : out.columns, other = by_rows ? out.columns : out.rows;
  const Shares shares(context, divide_up(length, unit), unit * (other + 16) * depth / 32);
  parallel(context, shares, [&](int64_t, int64_t first, int64_t end) {
    first *= unit, end = min(end * unit, length);
    const int64_t bottom = by_rows ? end : out.rows, edge = by_rows ? out.columns : end;
    for (int64_t top = by_rows ? first : 0; top < bottom; top += 16 * block_rows) {
      for (int64_t column = by_rows ? 0 : first; column < edge; column += block_columns) {
        compute(top, min(16 * block_rows, bottom - top), column, min(block_columns, edge - column));
      }
    }
  });
}

}  // namespace rsvqa::RSVQA_ISA
