// The one register-blocked matrix product behind every kernel, and the packing of its operands.
//
// The product runs on "words": a float, a double, or two bfloat16 that are neighbours along the
// summed dimension, its depth. Words of the left operand are broadcast, so any strides will do. The
// right operand is read in vectors, from panels that are one register tile wide.
#pragma once

#include "cpu/matrix.h"

namespace rsvqa::RSVQA_ISA {

using Pair = uint32_t;

#ifdef __AVX512BF16__
template <class T>
using Word = std::conditional_t<sizeof(T) == 2, Pair, T>;
#else
template <class T>
using Word = Sum<T>;
#endif

template <class W>
constexpr int kPerWord = std::is_same_v<W, Pair> ? 2 : 1;

constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
template <class W>
constexpr int kPanel = kTileVectors * kLanes<W>;

template <class W>
struct Left {
  const W* data;
  int64_t rows, depth, row_stride, depth_stride;  // in words
};

template <class W>
struct Right {
  W* data;
  int64_t columns, depth_stride, panel_stride;

  // Room for a packed operand; `depth` counts elements.
  static Right take(Scratch& scratch, int64_t depth, int64_t columns) {
    const int64_t width = min(round_up(columns, kLanes<W>), kPanel<W>);
    const int64_t panel = divide_up(depth, kPerWord<W>) * width;
    return {scratch.take<W>(panel * divide_up(columns, kPanel<W>)), columns, width, panel};
  }

  RSVQA_INLINE W* at(int64_t word, uint64_t column) const {
    return data + column / kPanel<W> * panel_stride + word * depth_stride + column % kPanel<W>;
  }

  // `first` starts a panel.
  Right some_columns(int64_t first, int64_t count) const {
    return {at(0, first), min(count, columns - first), depth_stride, panel_stride};
  }
};

// out = scale * (left @ right) + offsets, plus what `out` held if `accumulate`.
template <class A>
struct Finish {
  A scale = 1;
  const A* offsets = nullptr;  // one per column
  bool accumulate = false;     // only where `out` holds sums
};

template <class W, class T>
void multiply(const Left<W>& left, const Right<W>& right, const Matrix<T>& out,
              const Finish<Sum<T>>& finish = {});

// The words that start at `word` in one row of a source.
template <class W, class Source>
RSVQA_INLINE Vec<W> words_along(const Source& from, int64_t row, int64_t word) {
  if constexpr (kPerWord<W> == 1) {
    return load_within(from, row, word);
#ifdef __AVX512BF16__
  } else if constexpr (std::is_same_v<Source, Matrix<BFloat16>>) {
    return load_bits<Vec<W>>(from[row] + 2 * word, int(min(from.columns - 2 * word, 32)));
  } else {
    return Vec<W>(_mm512_cvtne2ps_pbh(load_within(from, row, 2 * word + 16),
                                      load_within(from, row, 2 * word)));
#endif
  }
}

// Calls write(word, column, vector) for all the words of a source whose depth runs down its rows.
template <class W, class Source, class Write>
RSVQA_INLINE void each_word_across(const Source& from, Write write) {
  for (int64_t row = 0; row < from.rows; row += kPerWord<W>) {
    each_vector<W>(from.columns, [&](int64_t column, auto count) RSVQA_LAMBDA {
      const auto first = from.load(row, column, count);
      if constexpr (kPerWord<W> == 1) {
        write(row, column, first);
#ifdef __AVX512BF16__
      } else {
        const auto second = row + 1 < from.rows ? from.load(row + 1, column, count) : Vec<float>{};
        if constexpr (std::is_same_v<Source, Matrix<BFloat16>>) {
          write(row / 2, column, Vec<W>(first) >> 16 | Vec<W>(second));
        } else {
          const auto lanes = lane_numbers<uint16_t, 32>();
          const auto both = __m512i(_mm512_cvtne2ps_pbh(second, first));
          write(row / 2, column,
                Vec<W>(_mm512_permutexvar_epi16(__m512i(lanes >> 1 | (lanes & 1) << 4), both)));
        }
#endif
      }
    });
  }
}

// A (rows, depth) source as the left operand. What already holds words is not copied.
template <class W, class Source>
Left<W> left(Scratch& scratch, const Source from) {
  const int64_t depth = divide_up(from.columns, kPerWord<W>);
  if constexpr (std::is_base_of_v<Matrix<W>, Source>) {
    return {from.data, from.rows, depth, from.stride, 1};
  } else {
    const Tile<W> to(scratch, from.rows, depth);
    for (int64_t row = 0; row < from.rows; ++row) {
      for (int64_t word = 0; word < depth; word += kLanes<W>) {
        store_bits(to[row] + word, words_along<W>(from, row, word), Whole{});
      }
    }
    return {to.data, from.rows, depth, to.stride, 1};
  }
}

// A (depth, rows) source as the left operand.
template <class W, class Source>
Left<W> left_transposed(Scratch& scratch, const Source from) {
  if constexpr (std::is_same_v<Tile<W>, Source>) {
    return {from.data, from.columns, from.rows, 1, from.stride};
  } else {
    const Tile<W> to(scratch, divide_up(from.rows, kPerWord<W>), from.columns);
    each_word_across<W>(from, [&](int64_t word, int64_t column, Vec<W> words)
                                  RSVQA_LAMBDA { store_bits(to[word] + column, words, Whole{}); });
    return {to.data, from.columns, to.rows, 1, to.stride};
  }
}

// Packs a (depth, columns) source.
template <class W, class Source>
Right<W> pack(const Source from, const Right<W> to) {
  each_word_across<W>(from, [&](int64_t word, int64_t column, Vec<W> words)
                                RSVQA_LAMBDA { store_bits(to.at(word, column), words, Whole{}); });
  return to;
}

// Packs a (columns, depth) matrix.
template <class W, class S>
__attribute__((noinline)) Right<W> pack_transposed(const Matrix<S> from, const Right<W> to) {
  transpose_squares<W>(
      from.rows, divide_up(from.columns, kPerWord<W>),
      [&](int64_t row, int64_t word) RSVQA_LAMBDA { return words_along<W>(from, row, word); },
      [&](int64_t word, int64_t column, Vec<W> words, auto)
          RSVQA_LAMBDA { store_bits(to.at(word, column), words, Whole{}); });
  return to;
}

template <class W, class Source>
Right<W> right(Scratch& scratch, const Source from) {
  return pack(from, Right<W>::take(scratch, from.rows, from.columns));
}

template <class W, class S>
Right<W> right_transposed(Scratch& scratch, const Matrix<S> from) {
  return pack_transposed(from, Right<W>::take(scratch, from.columns, from.rows));
}

}  // namespace rsvqa::RSVQA_ISA
