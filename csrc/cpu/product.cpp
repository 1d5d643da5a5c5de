#include "cpu/product.h"

namespace rsvqa::RSVQA_ISA {
namespace {

template <class W>
RSVQA_INLINE Vec<Sum<W>> multiply_add(Vec<W> a, Vec<W> b, Vec<Sum<W>> total) {
  if constexpr (kPerWord<W> == 1) {
    return total + a * b;
#ifdef __AVX512BF16__
  } else {
    return _mm512_dpbf16_ps(total, __m512bh(a), __m512bh(b));
#endif
  }
}

// One tile of the result, held in registers over the whole depth.
template <class W, int rows, int vectors>
void multiply_tile(const Left<W>& left, const W* a, const W* b, int64_t b_stride,
                   const Matrix<Sum<W>>& out, const Finish<Sum<W>>& finish) {
  using A = Sum<W>;
  constexpr int lanes = kLanes<A>;
  const int64_t row_stride = left.row_stride, depth_stride = left.depth_stride;
  Vec<A> totals[rows * vectors];
  unrolled<rows * vectors>([&](auto i) RSVQA_LAMBDA { totals[i] = Vec<A>{}; });

  int64_t steps = left.depth;
  do {
    Vec<W> across[vectors];
    unrolled<vectors>([&](auto v)
                          RSVQA_LAMBDA { across[v] = load_bits<Vec<W>>(b + v * lanes, Whole{}); });
    unrolled<rows>([&](auto r) RSVQA_LAMBDA {
      const Vec<W> word = splat(a[r * row_stride]);
      unrolled<vectors>([&](auto v) RSVQA_LAMBDA {
        totals[r * vectors + v] = multiply_add<W>(word, across[v], totals[r * vectors + v]);
      });
    });
    a += depth_stride, b += b_stride;
  } while (--steps);

  const Matrix<A> to = out;
  const Finish<A> with = finish;
  unrolled<vectors>([&](auto v) RSVQA_LAMBDA {
    const auto write = [&](auto count) RSVQA_LAMBDA {
      const Vec<A> offsets = with.offsets ? load(with.offsets + v * lanes, count) : Vec<A>{};
      unrolled<rows>([&](auto r) RSVQA_LAMBDA {
        const Vec<A> start = with.accumulate ? offsets + to.load(r, v * lanes, count) : offsets;
        store(to[r] + v * lanes, totals[r * vectors + v] * with.scale + start, count);
      });
    };
    if (v + 1 < vectors || to.columns == vectors * lanes) {
      write(Whole{});
    } else {
      write(int(to.columns - v * lanes));
    }
  });
}

template <class W>
auto tile_kernel(int64_t rows, int64_t vectors) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    static constexpr decltype(&multiply_tile<W, 1, 1>) kernels[] = {
        multiply_tile<W, i / kTileVectors + 1, i % kTileVectors + 1>...};
    return kernels[(rows - 1) * kTileVectors + vectors - 1];
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>{});
}

}  // namespace

template <class W, class T>
void multiply(const Left<W>& left, const Right<W>& right, const Matrix<T>& out,
              const Finish<Sum<T>>& finish) {
  using A = Sum<T>;
  // The tiles share the rows evenly: a tile of few rows waits on its own sums.
  const uint32_t tiles = divide_up(left.rows, kTileRows), fewest = left.rows / max(tiles, 1);
  const int64_t taller = left.rows - int64_t(tiles) * fewest;
  for (int64_t column = 0; column < right.columns; column += kPanel<W>) {
    const int64_t columns = min(kPanel<W>, right.columns - column);
    Finish<A> with = finish;
    if (with.offsets) with.offsets += column;

    for (int64_t tile = 0, row = 0, rows; tile < tiles; ++tile, row += rows) {
      rows = fewest + (tile < taller);
      const auto kernel = tile_kernel<W>(rows, divide_up(columns, kLanes<W>));
      const W *a = left.data + row * left.row_stride, *b = right.at(0, column);
      const Matrix<T> to{out[row] + column, rows, columns, out.stride};
      if constexpr (std::is_same_v<T, A>) {
        kernel(left, a, b, right.depth_stride, to, with);
      } else {
        alignas(64) A buffer[kTileRows * kPanel<W>];
        const Matrix<A> sums{buffer, rows, columns, kPanel<W>};
        kernel(left, a, b, right.depth_stride, sums, with);
        copy(sums, to);
      }
    }
  }
}

#define RSVQA_MULTIPLY(W, T) \
  template void multiply(const Left<W>&, const Right<W>&, const Matrix<T>&, const Finish<Sum<T>>&)
RSVQA_MULTIPLY(double, double);
RSVQA_MULTIPLY(float, float);
RSVQA_MULTIPLY(float, BFloat16);
#ifdef __AVX512BF16__
RSVQA_MULTIPLY(Pair, float);
RSVQA_MULTIPLY(Pair, BFloat16);
#endif

}  // namespace rsvqa::RSVQA_ISA
