// CST's locator: the gather by `index`, `mixed` and the linear layer on it, with neither `mixed`
// nor its gradient in memory. Four outputs are too few for tensor cores, and the weights are
// float32.
//
// Floor: 10 L C operations a question in forward and twice that in backward. The weights, 16 L C
// bytes, outweigh a question's keys, so a thread uses each weight for several questions.
#include "cuda/mixed.cuh"
#include "cuda/ops.cuh"

namespace rsvqa::cuda {
namespace {

constexpr int kOutputs = Locator::outputs;
constexpr int kTogether = 4;  // questions

template <class T>
struct Problem : Locator {
  using A = Sum<T>;
  static constexpr int width = kWidth<A>;
  using Bundle = Vector<A, width>;
  using Outputs = Vector<A, kOutputs>;

  Mixed<T> mixed{grouping, locations, channels, as<T>(keys), as<T>(guide)};
  int64_t crop_channels = channels / crops, bundles = ceil_div(crop_channels, width);
  int64_t teams = ceil_div(grouping.questions, kTogether);

  // The last team repeats the last question.
  RSVQA_DEVICE int64_t member(int64_t team, int i) const {
    return smaller(team * kTogether + i, grouping.questions - 1);
  }
  RSVQA_DEVICE MixedRows<T> rows_of(int64_t question) const {
    return mixed.of(question, image_or_first(grouping, question));
  }
  RSVQA_DEVICE Outputs grad_of(int64_t question, int64_t crop) const {
    return load<kOutputs>(as<A>(grad_output) + (question * crops + crop) * kOutputs, 0, kOutputs);
  }
};

// One bundle of a crop's channels at one location, with its weights.
template <class T>
struct Site {
  using P = Problem<T>;
  const P& p;
  const int64_t crop, location, column;
  typename P::Bundle weights[kOutputs];

  RSVQA_DEVICE Site(const P& p, int64_t crop, int64_t location, int64_t column)
      : p(p), crop(crop), location(location), column(column) {
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      weights[o] = load<P::width>(as<Sum<T>>(p.weight) + weight_row(o), column, p.crop_channels);
    }
  }

  RSVQA_DEVICE int64_t weight_row(int output) const {
    return ((crop * kOutputs + output) * p.locations + location) * p.crop_channels;
  }

  RSVQA_DEVICE typename P::Bundle read(const MixedRows<T>& rows) const {
    const int64_t first = crop * p.crop_channels;
    return rows.template sums<P::width>(location, first + column, first + p.crop_channels);
  }

  RSVQA_DEVICE typename P::Bundle backward(const typename P::Outputs& grad,
                                           const typename P::Bundle& mixed) const {
    typename P::Bundle sum{};
    for (int o = 0; o < kOutputs; ++o) add_scaled(sum, grad[o], weights[o]);
    return relu_backward(sum, mixed);
  }
};

template <class T>
using TeamSum = BlockSum<Sum<T>, kTogether * kOutputs>;

// A block takes a team of questions and a slice of one crop's sites.
template <class T>
RSVQA_KERNEL locate(const __grid_constant__ Problem<T> p, Sliced<Sum<T>> output) {
  Coordinates block{blockIdx.x};
  const int64_t slice = block.next(output.slices), crop = block.next(p.crops), team = block.rest;
  MixedRows<T> rows[kTogether];
  for (int q = 0; q < kTogether; ++q) rows[q] = p.rows_of(p.member(team, q));

  Vector<Sum<T>, kTogether * kOutputs> sums{};
  const Range range = Range{0, p.locations * p.bundles}.slice(slice, output.slices);
  for (int64_t i = range.begin + threadIdx.x; i < range.end; i += kThreads) {
    Coordinates at{i};
    const int64_t column = at.next(p.bundles) * p.width;
    const Site<T> site(p, crop, at.rest, column);
#pragma unroll
    for (int q = 0; q < kTogether; ++q) {
      const auto mixed = site.read(rows[q]);
      for (int o = 0; o < kOutputs; ++o) sums[q * kOutputs + o] += dot(mixed, site.weights[o]);
    }
  }

  auto sum = shared<TeamSum<T>>()(sums);
  const int64_t question = team * kTogether + threadIdx.x / kOutputs, o = threadIdx.x % kOutputs;
  if (threadIdx.x >= kTogether * kOutputs || question >= p.grouping.questions) return;
  if (slice == 0) sum[0] += as<Sum<T>>(p.bias)[crop * kOutputs + o];
  output.write(slice, (question * p.crops + crop) * kOutputs, o, kOutputs, sum);
}

// A thread takes one site, through all questions of a slice of the images.
template <class T>
RSVQA_KERNEL sites_backward(const __grid_constant__ Problem<T> p, Groups groups,
                            Sum<T>* grad_unit_keys, Sliced<Sum<T>> grad_weight,
                            Sliced<Sum<T>> grad_bias) {
  using P = Problem<T>;
  Coordinates at{thread_number()};
  const int64_t column = at.next(p.bundles) * p.width, crop = at.next(p.crops);
  const int64_t location = at.next(p.locations), slice = at.rest;
  if (slice >= grad_weight.slices) return;
  const Site<T> site(p, crop, location, column);

  typename P::Bundle weight_sums[kOutputs] = {};
  typename P::Outputs bias_sums{};
  const Range images = Range{0, p.grouping.images}.slice(slice, grad_weight.slices);
  for (int64_t image = images.begin; image < images.end; ++image) {
    typename P::Bundle key_sums{};
    const Range places = groups.places(image);
    for (int64_t i = places.begin; i < places.end; ++i) {
      const int64_t question = groups.member(i);
      const auto grad = p.grad_of(question, crop);
      const auto mixed = site.read(p.mixed.of(question, image));
      for (int o = 0; o < kOutputs; ++o) add_scaled(weight_sums[o], grad[o], mixed);
      add_scaled(bias_sums, Sum<T>(1), grad);
      add_scaled(key_sums, Sum<T>(1), site.backward(grad, mixed));
    }
    const int64_t row = (image * p.locations + location) * p.crops + crop;
    store(grad_unit_keys + row * p.crop_channels, column, p.crop_channels, key_sums);
  }
#pragma unroll
  for (int o = 0; o < kOutputs; ++o) {
    grad_weight.write(slice, site.weight_row(o), column, p.crop_channels, weight_sums[o]);
  }
  if (location == 0 && column == 0) grad_bias.write(slice, crop * kOutputs, 0, kOutputs, bias_sums);
}

// A run of lanes sums one bundle of channels over the locations, for a team of questions.
template <class T>
RSVQA_KERNEL guide_backward(const __grid_constant__ Problem<T> p, Sum<T>* grad_unit_guide,
                            int lanes) {
  using P = Problem<T>;
  Coordinates at{thread_number()};
  const int lane = at.next(lanes);
  const int64_t column = at.next(p.bundles) * p.width, crop = at.next(p.crops), team = at.rest;
  MixedRows<T> rows[kTogether];
  typename P::Outputs grads[kTogether];
#pragma unroll
  for (int q = 0; q < kTogether; ++q) {
    rows[q] = p.rows_of(p.member(team, q)), grads[q] = p.grad_of(p.member(team, q), crop);
  }

  typename P::Bundle sums[kTogether] = {};
  for (int64_t location = lane; team < p.teams && location < p.locations; location += lanes) {
    const Site<T> site(p, crop, location, column);
#pragma unroll
    for (int q = 0; q < kTogether; ++q) {
      add_scaled(sums[q], Sum<T>(1), site.backward(grads[q], site.read(rows[q])));
    }
  }
#pragma unroll
  for (int q = 0; q < kTogether; ++q) {
    const int64_t question = team * kTogether + q, row = question * p.crops + crop;
    const auto sum = lane_sum(sums[q], lanes);
    if (lane == 0 && question < p.grouping.questions) {
      store(grad_unit_guide + row * p.crop_channels, column, p.crop_channels, sum);
    }
  }
}

}  // namespace

void locator_forward(const Locator& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    using T = decltype(element);
    Problem<T> p{parameters};
    p.mixed.measure(context);
    const int64_t blocks = p.teams * p.crops;
    const Sliced<Sum<T>> output(
        context, p.output, p.grouping.questions * p.crops * kOutputs,
        slices_to_fill(blocks, ceil_div(p.locations * p.bundles, 4 * kThreads)));
    launch<TeamSum<T>>(context, locate<T>, blocks * output.slices, p, output);
    add_up(context, output);
  });
}

void locator_backward(const Locator& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    using T = decltype(element);
    using A = Sum<T>;
    Problem<T> p{parameters};
    p.mixed.measure(context);

    const int64_t sites = p.locations * p.crops * p.bundles;
    const int64_t slices = slices_to_fill(blocks_for(sites), p.grouping.images);
    const Sliced<A> grad_weight(context, p.grad_weight, kOutputs * p.locations * p.channels,
                                slices);
    const Sliced<A> grad_bias(context, p.grad_bias, p.crops * kOutputs, slices);
    A* unit_keys = scratch<A>(context, p.mixed.key_rows() * p.channels);
    launch(context, sites_backward<T>, blocks_for(sites * slices), p, group(context, p.grouping),
           unit_keys, grad_weight, grad_bias);
    add_up(context, grad_weight, grad_bias);

    const int lanes = lanes_for(p.locations / 8);
    A* unit_guide = scratch<A>(context, p.grouping.questions * p.channels);
    launch(context, guide_backward<T>, blocks_for(p.teams * p.crops * p.bundles * lanes), p,
           unit_guide, lanes);
    p.mixed.backward(context, {unit_keys, 1}, {unit_guide, 1}, nullptr, as<T>(p.grad_keys),
                     as<T>(p.grad_guide));
  });
}

}  // namespace rsvqa::cuda
