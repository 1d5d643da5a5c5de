// What the forward and backward of the cross-modal attention share: the scores of one question.
#pragma once

#include "cuda/mixed.cuh"
#include "cuda/pooling.cuh"
#include "cuda/tile.cuh"

namespace rsvqa::cuda {

template <class T>
struct CrossModalProblem : CrossModal {
  using A = Sum<T>;
  Mixed<T> mixed;
  A* offsets;  // (images, locations): keys @ bias
  A scale;

  // Launches the one pass that finds the norms and the offsets.
  CrossModalProblem(const CrossModal& p, Context& context)
      : CrossModal(p),
        mixed{grouping, locations, channels, as<T>(keys), as<T>(guide)},
        offsets(scratch<A>(context, mixed.key_rows())),
        scale(1 / sqrt(double(channels))) {
    mixed.measure(context, as<T>(bias), offsets);
  }

  Pooling pooling() const { return {dtype, grouping, locations, value_channels, true, values}; }

  // The keys of all images as one matrix, or anything of their shape.
  template <class U>
  RSVQA_DEVICE Matrix<U> like_keys(U* data) const {
    return {data, mixed.key_rows(), channels};
  }
  // One image's values, or one question's output, or anything of their shape.
  template <class U>
  RSVQA_DEVICE Matrix<U> like_values(U* data, int64_t number) const {
    return Matrix<U>{data, locations, value_channels}[number];
  }
  RSVQA_DEVICE Matrix<T> projection(int64_t image) const {
    return Matrix<T>{as<T>(projected), locations, channels}[image];
  }
  RSVQA_DEVICE Matrix<const T> weight_matrix() const { return {as<T>(weight), channels, channels}; }

  RSVQA_DEVICE Strip<T> scores(Workspace<T>& workspace, int64_t question, int64_t image,
                               int64_t top, int64_t left) const {
    Product<T, Form::a_bt> product(workspace, top, left);
    Strip<T> strip =
        product.add(mixed.of(question, image), projection(image), 0, channels).finish();
    const auto offset = load<kStrip<T>>(offsets + image * locations, strip.column, locations);
    const Inside<kStrip<T>> inside(strip.column, locations);
    for (int i = 0; i < kStrip<T>; ++i) {
      strip[i] = inside(i) ? (strip[i] + offset[i]) * scale : -INFINITY;
    }
    return strip;
  }
};

// Walks down the tiles of keys and up again: once for a sum over whole rows, and once to use it.
// The first tile serves both, so that a map that fits in one tile has its scores formed once.
template <class T>
struct TwoPasses {
  int64_t step;

  RSVQA_DEVICE explicit TwoPasses(int64_t locations) : step((1 - tiles<T>(locations)) * kTile<T>) {}
  RSVQA_DEVICE int64_t key() const { return step < 0 ? -step : step; }
  RSVQA_DEVICE bool in_first() const { return step <= 0; }
  RSVQA_DEVICE bool in_second() const { return step >= 0; }
  RSVQA_DEVICE void advance() { step += kTile<T>; }
};

}  // namespace rsvqa::cuda
