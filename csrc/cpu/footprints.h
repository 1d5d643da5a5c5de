// Where the output pixels of an affine crop fall on the map, a block of pixels at a time. This is
// all of the sampling grid that ever exists.
#pragma once

#include "common/bilinear.h"
#include "cpu/matrix.h"

namespace rsvqa::RSVQA_ISA {

// One axis of a block of positions. A tap outside the map has weight 0 and stands on its neighbour,
// so both can be read without a test, unless `first` is -1.
template <class A>
struct Axis {
  static constexpr int kBlock = 256;

  alignas(64) int32_t first[kBlock], step[kBlock];
  alignas(64) A weight[2][kBlock], slope[2][kBlock];

  __attribute__((noinline)) void locate(const Sampling& p, const A* __restrict positions, int count,
                                        int32_t size) {
    const bool align_corners = p.align_corners;
    const auto with = [&](auto padding) RSVQA_LAMBDA {
      for (int i = 0; i < count; ++i) {
        const Taps<A> taps = bilinear_taps(positions[i], size, align_corners, Padding(padding()));
        first[i] = taps.index[0] < 0 ? taps.index[1] : taps.index[0];
        step[i] = (taps.index[0] | taps.index[1]) >= 0;
        weight[0][i] = taps.weight[0], weight[1][i] = taps.weight[1];
        slope[0][i] = taps.slope[0], slope[1][i] = taps.slope[1];
      }
    };
    unrolled<3>([&](auto padding) RSVQA_LAMBDA {
      if (Padding(padding()) == p.padding) with(padding);
    });
  }
};

// The output's pixel centres in [-1, 1].
template <class A>
struct Grid {
  A *columns, *rows;

  Grid(const Sampling& p, Scratch& scratch)
      : columns(scratch.take<A>(p.out_width + kLanes<A>)), rows(scratch.take<A>(p.out_height)) {
    for (int i = 0; i < p.out_width + kLanes<A>; ++i) {
      columns[i] = grid_position<A>(i, p.out_width, p.align_corners);
    }
    for (int i = 0; i < p.out_height; ++i) {
      rows[i] = grid_position<A>(i, p.out_height, p.align_corners);
    }
  }
};

// The four taps of one output pixel; tap t lies in row t / 2 and column t % 2.
template <class A>
struct Footprint {
  int64_t pixels[4];
  A weights[4];
};

template <class A>
struct Footprints {
  static constexpr int kBlock = Axis<A>::kBlock;

  Axis<A> x, y;
  alignas(64) A grid_x[kBlock + kLanes<A>], grid_y[kBlock + kLanes<A>];
  int64_t start, count, width;  // the block's output pixels, and the map's width

  // Calls body(*this) for each block of the crop `theta`.
  template <class Body>
  RSVQA_INLINE void each_block(const Sampling& p, const Grid<A>& grid, const A* theta, Body body) {
    width = p.width;
    for (start = 0; start < p.out_height * p.out_width; start += kBlock) {
      count = min(kBlock, p.out_height * p.out_width - start);
      locate(p, grid, theta);
      body(*this);
    }
  }

  RSVQA_INLINE bool on_map(int i) const { return (x.first[i] | y.first[i]) >= 0; }

  RSVQA_INLINE Footprint<A> operator[](int i) const {
    const int64_t top = y.first[i] * width + x.first[i], bottom = top + y.step[i] * width;
    const A left = x.weight[0][i], right = x.weight[1][i];
    const A upper = y.weight[0][i], lower = y.weight[1][i];
    return {{top, top + x.step[i], bottom, bottom + x.step[i]},
            {upper * left, upper * right, lower * left, lower * right}};
  }

  // Adds pixel i's share of theta's gradient, given the gradient of each of its four weights.
  template <class V>
  RSVQA_INLINE void add_theta_gradient(int i, const V (&grads)[4], V (&totals)[6]) const {
    const V along_x = y.weight[0][i] * (x.slope[0][i] * grads[0] + x.slope[1][i] * grads[1]) +
                      y.weight[1][i] * (x.slope[0][i] * grads[2] + x.slope[1][i] * grads[3]);
    const V along_y = x.weight[0][i] * (y.slope[0][i] * grads[0] + y.slope[1][i] * grads[2]) +
                      x.weight[1][i] * (y.slope[0][i] * grads[1] + y.slope[1][i] * grads[3]);
    totals[0] += along_x * grid_x[i], totals[1] += along_x * grid_y[i], totals[2] += along_x;
    totals[3] += along_y * grid_x[i], totals[4] += along_y * grid_y[i], totals[5] += along_y;
  }

 private:
  __attribute__((noinline)) void locate(const Sampling& p, const Grid<A>& grid, const A* theta) {
    int64_t row = start / p.out_width, column = start % p.out_width;
    for (int64_t done = 0; done < count; ++row, column = 0) {
      const int64_t run = min(count - done, p.out_width - column);
      for (int64_t i = 0; i < run; i += kLanes<A>) {
        store(grid_x + done + i, load(grid.columns + column + i));
        store(grid_y + done + i, splat(grid.rows[row]));
      }
      done += run;
    }
    const int padded = round_up(count, kLanes<A>);
    store(grid_x + count, Vec<A>{}), store(grid_y + count, Vec<A>{});
    alignas(64) A positions[kBlock];
    for (int axis = 0; axis < 2; ++axis, theta += 3) {
      for (int i = 0; i < padded; i += kLanes<A>) {
        store(positions + i, theta[0] * load(grid_x + i) + theta[1] * load(grid_y + i) + theta[2]);
      }
      (axis ? y : x).locate(p, positions, padded, axis ? p.height : p.width);
    }
  }
};

}  // namespace rsvqa::RSVQA_ISA
