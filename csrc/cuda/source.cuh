// Where an output pixel is sampled from, and theta's gradient, for affine_sample and affine_pool.
#pragma once

#include "common/bilinear.h"
#include "cuda/groups.cuh"

namespace rsvqa::cuda {

template <class A>
RSVQA_DEVICE const A* theta_of(const Sampling& p, int64_t question) {
  return as<A>(p.theta) + 6 * question;
}

// -1 for a question whose results are NaN.
template <class A>
RSVQA_DEVICE int64_t sampled_image(const Sampling& p, int64_t question) {
  return is_finite_theta(theta_of<A>(p, question)) ? image_of(p.grouping, question) : -1;
}

template <class A>
struct Source {
  A x, y;  // of the output pixel, in [-1, 1]
  Taps<A> across, down;
  int64_t width;

  RSVQA_DEVICE Source(const Sampling& p, int64_t question, int64_t pixel) : width(p.width) {
    const A* theta = theta_of<A>(p, question);
    Coordinates at{pixel};
    x = grid_position<A>(at.next(p.out_width), p.out_width, p.align_corners);
    y = grid_position<A>(at.rest, p.out_height, p.align_corners);
    across =
        bilinear_taps(theta[0] * x + theta[1] * y + theta[2], p.width, p.align_corners, p.padding);
    down =
        bilinear_taps(theta[3] * x + theta[4] * y + theta[5], p.height, p.align_corners, p.padding);
  }

  RSVQA_DEVICE A weight(int dy, int dx) const { return down.weight[dy] * across.weight[dx]; }

  // Calls visit(input pixel, dy, dx) for each of the four taps that lies inside the map.
  template <class Visit>
  RSVQA_DEVICE void each_tap(Visit visit) const {
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      const int dy = tap / 2, dx = tap % 2;
      if (down.index[dy] >= 0 && across.index[dx] >= 0) {
        visit(down.index[dy] * width + across.index[dx], dy, dx);
      }
    }
  }
};

// One block's share of a question's grad_theta. Needs ThetaSum in shared memory.
template <class A>
class ThetaGradient {
 public:
  using ThetaSum = BlockSum<A, 6>;

  // Cuts the `items` terms of each question into slices, one to a block.
  static Sliced<A> result(Context& context, const Sampling& p, int64_t items) {
    const int64_t questions = p.grouping.questions;
    return {context, p.grad_theta, 6 * questions,
            slices_to_fill(questions, ceil_div(items, 4 * kThreads))};
  }

  // grad_weight(input pixel) is the gradient of that tap's weight.
  template <class GradWeight>
  RSVQA_DEVICE void add(const Source<A>& source, GradWeight grad_weight) {
    A grad[2] = {};
    source.each_tap([&](int64_t pixel, int dy, int dx) {
      const A term = grad_weight(pixel);
      grad[0] += term * source.across.slope[dx] * source.down.weight[dy];
      grad[1] += term * source.across.weight[dx] * source.down.slope[dy];
    });
    for (int i = 0; i < 2; ++i) {
      sums_[3 * i] += grad[i] * source.x;
      sums_[3 * i + 1] += grad[i] * source.y;
      sums_[3 * i + 2] += grad[i];
    }
  }

  RSVQA_DEVICE void write(const Sliced<A>& result, int64_t slice, int64_t question,
                          A factor) const {
    result.write(slice, 6 * question, threadIdx.x, 6, scaled(shared<ThetaSum>()(sums_), factor));
  }

 private:
  Vector<A, 6> sums_{};
};

}  // namespace rsvqa::cuda
