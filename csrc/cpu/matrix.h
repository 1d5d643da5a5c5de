// Row-major views, and copies between them.
//
// A "source" is anything with `rows`, `columns` and `load(row, column, count)`, whose result is
// zero in the lanes past the count: a Matrix in memory, or a Formula that is never stored.
#pragma once

#include "cpu/scratch.h"
#include "cpu/simd.h"

namespace rsvqa::RSVQA_ISA {

template <class T>
struct Matrix {
  T* data;
  int64_t rows, columns, stride;

  RSVQA_INLINE T* operator[](int64_t row) const { return data + row * stride; }

  template <class Count = Whole>
  RSVQA_INLINE auto load(int64_t row, int64_t column, Count count = {}) const {
    return RSVQA_ISA::load((*this)[row] + column, count);
  }

  // Both stop at the matrix's end.
  Matrix some_rows(int64_t first, int64_t count) const {
    return {(*this)[first], min(count, rows - first), columns, stride};
  }
  Matrix some_columns(int64_t first, int64_t count) const {
    return {data + first, rows, min(count, columns - first), stride};
  }
};

// Matrix `number` of a contiguous stack of them.
template <class T>
RSVQA_INLINE Matrix<T> matrix(const void* data, int64_t rows, int64_t columns, int64_t number = 0) {
  return {static_cast<T*>(const_cast<void*>(data)) + number * rows * columns, rows, columns,
          columns};
}

// A matrix in working memory, whose rows may be read and written in whole vectors.
template <class A>
struct Tile : Matrix<A> {
  // An odd number of vectors, so that a column does not fall into a few sets of the cache.
  static int64_t stride_for(int64_t columns) {
    return (divide_up(columns, kLanes<A>) | 1) * kLanes<A>;
  }
  static int64_t size_for(int64_t rows, int64_t columns) { return rows * stride_for(columns); }

  Tile(A* data, int64_t rows, int64_t columns)
      : Matrix<A>{data, rows, columns, stride_for(columns)} {}
  Tile(Scratch& scratch, int64_t rows, int64_t columns)
      : Tile(scratch.take<A>(size_for(rows, columns)), rows, columns) {}

  A* end() const { return (*this)[this->rows]; }
  const Tile& zeroed() const {
    __builtin_memset(this->data, 0, this->rows * this->stride * sizeof(A));
    return *this;
  }
};

template <class Function>
struct Formula {
  int64_t rows, columns;
  Function load;
};

template <class Function>
RSVQA_INLINE Formula<Function> formula(int64_t rows, int64_t columns, Function function) {
  return {rows, columns, function};
}

// The listed rows of `from`.
template <class T>
RSVQA_INLINE auto gathered(Matrix<T> from, const int64_t* rows, int64_t count) {
  return formula(count, from.columns, [=](int64_t row, int64_t column, auto lanes) RSVQA_LAMBDA {
    return from.load(rows[row], column, lanes);
  });
}

template <class Source, class T>
void copy(const Source from, const Matrix<T> to) {
  for (int64_t r = 0; r < from.rows; ++r) {
    each_vector<Sum<T>>(from.columns, [&](int64_t c, auto count) RSVQA_LAMBDA {
      store(to[r] + c, from.load(r, c, count), count);
    });
  }
}

// Transposes a rows x columns array of E, square by square. `read(row, column)` gives a vector, and
// `write(column, row, vector, count)` takes one.
template <class E, class Read, class Write>
RSVQA_INLINE void transpose_squares(int64_t rows, int64_t columns, Read read, Write write) {
  constexpr int lanes = kLanes<E>;
  each_vector<E>(rows, [&](int64_t r, auto count) RSVQA_LAMBDA {
    constexpr bool whole = std::is_same_v<decltype(count), Whole>;
    for (int64_t c = 0; c < columns; c += lanes) {
      Vec<E> square[lanes];
      unrolled<lanes>([&](auto i) RSVQA_LAMBDA {
        square[i] = whole || r + i < rows ? read(r + i, c) : Vec<E>{};
      });
      transpose(square);
      unrolled<lanes>([&](auto i) RSVQA_LAMBDA {
        if (c + i < columns) write(c + i, r, square[i], count);
      });
    }
  });
}

// The vector at `column`, which may run past the row's end.
template <class Source>
RSVQA_INLINE auto load_within(const Source& from, int64_t row, int64_t column) {
  constexpr int lanes = kLanes<Element<decltype(from.load(0, 0, Whole{}))>>;
  const int64_t rest = from.columns - column;
  return rest >= lanes ? from.load(row, column, Whole{})
                       : from.load(row, column, int(max(rest, 0)));
}

template <class S, class T>
__attribute__((noinline)) void copy_transposed(const Matrix<S> from, const Matrix<T> to) {
  transpose_squares<Sum<T>>(
      from.rows, from.columns,
      [&](int64_t r, int64_t c) RSVQA_LAMBDA { return load_within(from, r, c); },
      [&](int64_t c, int64_t r, auto v, auto count) RSVQA_LAMBDA { store(to[c] + r, v, count); });
}

// The sum of the rows, added in order.
template <class S, class T>
void sum_rows(const Matrix<S> from, T* to) {
  using A = Sum<S>;
  Scratch scratch;
  const Tile<A> total = Tile<A>(scratch, 1, from.columns).zeroed();
  for (int64_t r = 0; r < from.rows; ++r) {
    each_vector<A>(from.columns, [&](int64_t c, auto count) RSVQA_LAMBDA {
      add_to(total.data + c, from.load(r, c, count));
    });
  }
  copy(Matrix<A>(total), matrix<T>(to, 1, from.columns));
}

template <class S, class T>
RSVQA_INLINE Sum<S> dot(const S* a, const T* b, int64_t size) {
  Total<Sum<S>> total;
  each_vector<Sum<S>>(size, [&](int64_t i, auto count)
                                RSVQA_LAMBDA { total += load(a + i, count) * load(b + i, count); });
  return total.value();
}

template <class T>
void fill(T* row, int64_t size, Sum<T> value) {
  each_vector<Sum<T>>(
      size, [&](int64_t i, auto count) RSVQA_LAMBDA { store(row + i, splat(value), count); });
}

}  // namespace rsvqa::RSVQA_ISA
