// The mean of an affine crop, without the crop. Sampling is linear in the map, so the mean is
// `weights @ map` for one weight per pixel, and an image's questions make one matrix product. For
// an upright crop, which is the paper's kind, the weights are an outer product of a row and a
// column.
#include "cpu/footprints.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/product.h"

namespace rsvqa::RSVQA_ISA {
namespace {

constexpr int64_t kBlock = 8 * kTileRows;  // questions

// One question's weights, and the way back from their gradient to theta's.
template <class A>
class Crop {
 public:
  Crop(const Sampling& p, const Grid<A>& grid, Scratch& scratch)
      : p_(p), grid_(grid), columns_(scratch, 4, p.width), rows_(scratch, 4, p.height) {}

  // `weights` has room for a vector past its end. A non-finite theta gives zeros and false.
  bool weigh(const A* theta, A* weights) {
    theta_ = theta;
    finite_ = is_finite_theta(theta);
    upright_ = finite_ && theta[1] == 0 && theta[3] == 0;
    if (upright_) {
      profile(grid_.columns, p_.out_width, theta[0], theta[2], columns_);
      profile(grid_.rows, p_.out_height, theta[4], theta[5], rows_);
      for (int64_t y = 0; y < p_.height; ++y) {
        for (int64_t x = 0; x < p_.width; x += kLanes<A>) {
          store(weights + y * p_.width + x, rows_[kWeight][y] * columns_.load(kWeight, x));
        }
      }
      return true;
    }
    fill(weights, p_.height * p_.width, 0);
    if (!finite_) return false;
    footprints_.each_block(p_, grid_, theta, [&](const Footprints<A>& block) {
      for (int i = 0; i < block.count; ++i) {
        if (!block.on_map(i)) continue;
        const Footprint<A> taps = block[i];
        unrolled<4>([&](auto t) RSVQA_LAMBDA { weights[taps.pixels[t]] += taps.weights[t]; });
      }
    });
    return true;
  }

  // For the theta that was last weighed.
  void backward(const A* grad_weights, A* grad_theta) {
    if (!finite_) return fill(grad_theta, 6, NAN);
    if (upright_ && backward_upright(grad_weights, grad_theta)) return;
    double totals[6] = {};
    footprints_.each_block(p_, grid_, theta_, [&](const Footprints<A>& block) {
      A sums[6] = {}, grads[4];
      for (int i = 0; i < block.count; ++i) {
        if (!block.on_map(i)) continue;
        unrolled<4>([&](auto t) RSVQA_LAMBDA { grads[t] = grad_weights[block[i].pixels[t]]; });
        block.add_theta_gradient(i, grads, sums);
      }
      for (int k = 0; k < 6; ++k) totals[k] += sums[k];
    });
    for (int k = 0; k < 6; ++k) grad_theta[k] = A(totals[k]);
  }

 private:
  // Sums over one output axis, per pixel of the map's: of the weights and of their slopes, each
  // also times the output's position.
  enum { kWeight, kWeightMoment, kSlope, kSlopeMoment };

  void profile(const A* grid, int64_t size, A scale, A shift, const Tile<A> sums) {
    sums.zeroed();
    Axis<A>& axis = footprints_.x;
    for (int64_t start = 0; start < size; start += axis.kBlock) {
      const int count = min(axis.kBlock, size - start), padded = round_up(count, kLanes<A>);
      alignas(64) A positions[axis.kBlock];
      each_vector<A>(count, [&](int64_t i, auto lanes) RSVQA_LAMBDA {
        store(positions + i, scale * load(grid + start + i, lanes) + shift);
      });
      axis.locate(p_, positions, padded, sums.columns);
      for (int i = 0; i < count; ++i) {
        if (axis.first[i] < 0) continue;
        unrolled<2>([&](auto t) RSVQA_LAMBDA {
          const int64_t pixel = axis.first[i] + t * axis.step[i];
          const A weight = axis.weight[t][i], slope = axis.slope[t][i], at = grid[start + i];
          sums[kWeight][pixel] += weight, sums[kWeightMoment][pixel] += weight * at;
          sums[kSlope][pixel] += slope, sums[kSlopeMoment][pixel] += slope * at;
        });
      }
    }
  }

  // False if the result is not finite, which a pixel outside the crop can cause.
  bool backward_upright(const A* grad_weights, A* grad_theta) const {
    Vec<A> totals[6] = {};
    each_vector<A>(p_.width, [&](int64_t x, auto count) RSVQA_LAMBDA {
      Vec<A> down[4] = {};
      for (int64_t y = 0; y < p_.height; ++y) {
        const Vec<A> grads = load(grad_weights + y * p_.width + x, count);
        unrolled<4>([&](auto k) RSVQA_LAMBDA { down[k] += rows_[k][y] * grads; });
      }
      totals[0] += down[kWeight] * columns_.load(kSlopeMoment, x);
      totals[1] += down[kWeightMoment] * columns_.load(kSlope, x);
      totals[2] += down[kWeight] * columns_.load(kSlope, x);
      totals[3] += down[kSlope] * columns_.load(kWeightMoment, x);
      totals[4] += down[kSlopeMoment] * columns_.load(kWeight, x);
      totals[5] += down[kSlope] * columns_.load(kWeight, x);
    });
    unrolled<6>([&](auto k) RSVQA_LAMBDA { grad_theta[k] = sum_lanes(totals[k]); });
    return is_finite_theta(grad_theta);
  }

  const Sampling& p_;
  const Grid<A>& grid_;
  const Tile<A> columns_, rows_;
  Footprints<A> footprints_;
  const A* theta_;
  bool finite_, upright_;
};

// An image as the right operand, with its depth along the pixels or along the channels.
template <class T>
Right<Sum<T>> image_operand(const Sampling& p, Scratch& scratch, int64_t image, bool over_pixels) {
  const int64_t pixels = p.height * p.width;
  const Matrix<T> stored = p.channels_last ? matrix<T>(p.input, pixels, p.channels, image)
                                           : matrix<T>(p.input, p.channels, pixels, image);
  return p.channels_last == over_pixels ? right<Sum<T>>(scratch, stored)
                                        : right_transposed<Sum<T>>(scratch, stored);
}

// Room for a block's weights; the last row's vectors may overrun.
template <class A>
Tile<A> weight_rows(const Sampling& p, Scratch& scratch, int64_t questions) {
  const int64_t pixels = p.height * p.width;
  return {scratch.take<A>(Tile<A>::size_for(questions, pixels) + kLanes<A>), questions, pixels};
}

int64_t cycles_per_question(const Sampling& p) {
  return 400 + p.height * p.width * (16 + p.channels) / 32;
}

template <class T>
void forward(const Sampling& p, Context& context) {
  using A = Sum<T>;
  const A scale = A(1) / (p.out_height * p.out_width);
  Scratch shared;
  const Grid<A> grid(p, shared);
  ByImage(context, shared, p.grouping, cycles_per_question(p)).each([&](const Run& run) {
    Scratch outer;
    Crop<A> crop(p, grid, outer);
    const Right<A> image = image_operand<T>(p, outer, run.image, true);
    for (int64_t first = 0; first < run.count; first += kBlock) {
      Scratch scratch;
      const int64_t count = min(kBlock, run.count - first), *questions = run.questions + first;
      const Tile<A> weights = weight_rows<A>(p, scratch, count), means(scratch, count, p.channels);
      bool finite[kBlock];
      for (int64_t n = 0; n < count; ++n) {
        finite[n] = crop.weigh(static_cast<const A*>(p.theta) + 6 * questions[n], weights[n]);
      }
      multiply(left<A>(scratch, weights), image, means, {.scale = scale});

      for (int64_t n = 0; n < count; ++n) {
        // A NaN outside the crop has weight 0, and must not spoil the mean.
        if (__builtin_isnan(dot(means[n], means[n], p.channels))) {
          fill(means[n], round_up(p.channels, kLanes<A>), 0);
          for (int64_t pixel = 0; pixel < weights.columns; ++pixel) {
            for (int64_t c = 0; weights[n][pixel] != 0 && c < p.channels; c += kLanes<A>) {
              add_to(means[n] + c, scale * weights[n][pixel] * load(image.at(pixel, c)));
            }
          }
        }
        if (!finite[n]) fill(means[n], p.channels, NAN);
        copy(means.some_rows(n, 1), matrix<T>(p.output, 1, p.channels, questions[n]));
      }
    }
  });
}

template <class T>
void backward(const Sampling& p, Context& context) {
  using A = Sum<T>;
  const A scale = A(1) / (p.out_height * p.out_width);
  const int64_t pixels = p.height * p.width, C = p.channels;
  const int64_t rows = p.channels_last ? pixels : C, columns = p.channels_last ? C : pixels;
  Scratch shared;
  const Grid<A> grid(p, shared);

  const auto add = [&](const Run& run, A* sums) {
    Scratch outer;
    Crop<A> crop(p, grid, outer);
    const Right<A> image = p.grad_theta ? image_operand<T>(p, outer, run.image, false) : Right<A>{};
    for (int64_t first = 0; first < run.count; first += kBlock) {
      Scratch scratch;
      const int64_t count = min(kBlock, run.count - first), *questions = run.questions + first;
      const Tile<A> weights = weight_rows<A>(p, scratch, count), grads(scratch, count, C);
      const Tile<A> grad_weights(scratch, count, pixels);
      copy(gathered(matrix<T>(p.grad_output, p.grouping.questions, C), questions, count), grads);
      if (p.grad_theta) multiply(left<A>(scratch, grads), image, grad_weights, {.scale = scale});
      for (int64_t n = 0; n < count; ++n) {
        const int64_t at = 6 * questions[n];
        if (!crop.weigh(static_cast<const A*>(p.theta) + at, weights[n])) fill(grads[n], C, 0);
        if (p.grad_theta) crop.backward(grad_weights[n], static_cast<A*>(p.grad_theta) + at);
      }
      if (!sums) continue;
      multiply(left_transposed<A>(scratch, p.channels_last ? weights : grads),
               right<A>(scratch, p.channels_last ? grads : weights), matrix<A>(sums, rows, columns),
               {.scale = scale, .accumulate = true});
    }
  };

  const ByImage groups(context, shared, p.grouping, 2 * cycles_per_question(p));
  if (!p.grad_input) return groups.each([&](const Run& run) { add(run, nullptr); });
  groups.reduce<A>(pixels * C, add, [&](int64_t image, A* sums) {
    copy(matrix<A>(sums, 1, pixels * C), matrix<T>(p.grad_input, 1, pixels * C, image));
  });
}

}  // namespace

constinit const Kernel<Sampling> affine_pool = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
