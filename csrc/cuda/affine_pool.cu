// The mean of affine_sample, without the sampled map. Sampling is linear, so the mean is a weighted
// sum of the input's pixels, and the channels meet each pixel once and not once for each tap.
//
// The weights are added up as 64-bit fixed-point numbers, whose atomic sums do not depend on order.
//
// Floor, for L input pixels: 2 L C operations a question in forward and 4 L C in backward, on maps
// that come from memory once. Weights take 4 L bytes a question.
#include "cuda/ops.cuh"
#include "cuda/pooling.cuh"
#include "cuda/source.cuh"

namespace rsvqa::cuda {
namespace {

using Fixed = unsigned long long;
constexpr int kSharedPixels = 1024;  // larger maps are added up in global memory
using SharedWeights = Fixed[kSharedPixels];

// A block makes one question's weights, or fills them with `invalid`.
template <class A>
RSVQA_KERNEL weigh_pixels(const __grid_constant__ Sampling p, A invalid, Fixed* room, A* weights) {
  constexpr A one = A(Fixed(1) << 62);
  const int64_t question = blockIdx.x, pixels = p.height * p.width;
  const int64_t points = p.out_height * p.out_width;
  const bool valid = sampled_image<A>(p, question) >= 0;
  Fixed* sums = room ? room + question * pixels : shared<SharedWeights>();

  for (int64_t i = threadIdx.x; i < pixels; i += kThreads) sums[i] = 0;
  __syncthreads();
  for (int64_t i = threadIdx.x; i < points; i += kThreads) {
    const Source<A> source(p, question, i);
    source.each_tap([&](int64_t pixel, int dy, int dx) {
      atomicAdd(sums + pixel, Fixed(source.weight(dy, dx) * (one / points)));
    });
  }
  __syncthreads();
  for (int64_t i = threadIdx.x; i < pixels; i += kThreads) {
    weights[question * pixels + i] = valid ? A(sums[i]) / one : invalid;
  }
}

template <class A>
RSVQA_KERNEL pool_grad_theta(const __grid_constant__ Sampling p, const A* grad_weights,
                             Sliced<A> result) {
  Coordinates block{blockIdx.x};
  const int64_t slice = block.next(result.slices), question = block.rest;
  const int64_t points = p.out_height * p.out_width;
  const A* mine = grad_weights + question * p.height * p.width;

  ThetaGradient<A> gradient;
  const Range range = Range{0, points}.slice(slice, result.slices);
  for (int64_t i = range.begin + threadIdx.x; i < range.end; i += kThreads) {
    gradient.add(Source<A>(p, question, i), [&](int64_t pixel) { return mine[pixel]; });
  }
  gradient.write(result, slice, question, sampled_image<A>(p, question) < 0 ? NAN : A(1) / points);
}

template <class A>
const A* weights(const Sampling& p, Context& context, A invalid) {
  const int64_t pixels = p.height * p.width, size = p.grouping.questions * pixels;
  Fixed* room = pixels > kSharedPixels ? scratch<Fixed>(context, size) : nullptr;
  A* result = scratch<A>(context, size);
  launch<SharedWeights>(context, weigh_pixels<A>, p.grouping.questions, p, invalid, room, result);
  return result;
}

Pooling pooling(const Sampling& p) {
  return {p.dtype, p.grouping, p.height * p.width, p.channels, p.channels_last, p.input};
}

}  // namespace

void affine_pool_forward(const Sampling& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    pooling(p).forward(context, weights<Sum<decltype(element)>>(p, context, NAN), p.output);
  });
}

void affine_pool_backward(const Sampling& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using A = Sum<decltype(element)>;
    if (p.grad_input) {
      const Groups groups = group(context, p.grouping);
      pooling(p).grad_maps(context, groups, weights<A>(p, context, 0), p.grad_output, p.grad_input);
    }
    if (p.grad_theta) {
      const A* grad_weights = as<A>(pooling(p).grad_weights(context, p.grad_output));
      const auto result = ThetaGradient<A>::result(context, p, p.out_height * p.out_width);
      launch<typename ThetaGradient<A>::ThetaSum>(context, pool_grad_theta<A>,
                                                  p.grouping.questions * result.slices, p,
                                                  grad_weights, result);
      add_up(context, result);
    }
  });
}

}  // namespace rsvqa::cuda
