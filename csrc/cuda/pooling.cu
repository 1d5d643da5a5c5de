// A weighted sum over each question's locations, read straight from its image's map.
//
// Floor, for each of the three kernels: 2 L C operations a question, on a map of L C elements that
// comes from memory once and from L2 for the image's other questions.
#include "cuda/maps.cuh"
#include "cuda/pooling.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
__host__ __device__ Maps<const T> maps_of(const Pooling& p) {
  return {as<T>(p.maps), p.locations, p.channels, p.channels_last};
}

template <class T>
RSVQA_DEVICE auto bundle_of(const Pooling& p, const T* pooled, int64_t question, int64_t channel) {
  return load_sums<kWidth<T>>(pooled + question * p.channels, channel, p.channels);
}

// A run of lanes sums one bundle of channels over a slice of the locations.
template <class T>
RSVQA_KERNEL pool(Pooling p, const Sum<T>* weights, Sliced<T> pooled, int lanes) {
  const Maps<const T> maps = maps_of<T>(p);
  Coordinates at{thread_number()};
  const int lane = at.next(lanes);
  const int64_t channel = at.next(maps.bundles()) * kWidth<T>, slice = at.next(pooled.slices);
  const int64_t question = at.rest;
  const bool live = question < p.grouping.questions;

  typename Maps<T>::Bundle sum{};
  if (live) {
    const int64_t image = image_or_first(p.grouping, question);
    const Range range = Range{0, p.locations}.slice(slice, pooled.slices);
    for (int64_t location = range.begin + lane; location < range.end; location += lanes) {
      const Sum<T> weight = weights[question * p.locations + location];
      if (weight != 0) add_scaled(sum, weight, maps.read(image, location, channel));
    }
  }
  sum = lane_sum(sum, lanes);
  if (live && lane == 0) pooled.write(slice, question * p.channels, channel, p.channels, sum);
}

// A run of lanes sums one bundle of one location over the image's questions.
template <class T>
RSVQA_KERNEL unpool(Pooling p, Groups groups, const Sum<T>* weights, const T* grad_pooled,
                    Maps<T> grad_maps, int lanes) {
  Coordinates thread{thread_number()};
  const int lane = thread.next(lanes);
  const Place at = grad_maps.place(thread.rest);
  const bool live = at.map < p.grouping.images;

  typename Maps<T>::Bundle sum{};
  const Range places = live ? groups.places(at.map) : Range{};
  for (int64_t i = places.begin + lane; i < places.end; i += lanes) {
    const int64_t question = groups.member(i);
    const Sum<T> weight = weights[question * p.locations + at.pixel];
    const auto grad = bundle_of(p, grad_pooled, question, at.channel);
    if (weight != 0) add_scaled(sum, weight, grad);
  }
  sum = lane_sum(sum, lanes);
  if (live && lane == 0) grad_maps.write(at, sum);
}

// A run of lanes sums one location of one question over the channels.
template <class T>
RSVQA_KERNEL dot_locations(Pooling p, const T* grad_pooled, Sum<T>* grad_weights, int lanes) {
  Coordinates at{thread_number()};
  const int lane = at.next(lanes);
  const int64_t location = at.next(p.locations), question = at.rest;
  const bool live = question < p.grouping.questions;

  Sum<T> sum = 0;
  if (live) {
    const int64_t image = image_or_first(p.grouping, question);
    for (int64_t channel = lane * kWidth<T>; channel < p.channels; channel += lanes * kWidth<T>) {
      sum += dot(maps_of<T>(p).read(image, location, channel),
                 bundle_of(p, grad_pooled, question, channel));
    }
  }
  sum = lane_sum(sum, lanes);
  if (live && lane == 0) grad_weights[question * p.locations + location] = sum;
}

}  // namespace

void Pooling::forward(Context& context, const void* weights, void* pooled) const {
  dispatch(dtype, [&](auto element) {
    using T = decltype(element);
    // With channels last, 16 lanes leave each row of a warp's read one whole 32-byte sector.
    const int lanes = channels_last ? smaller(16, lanes_for(locations / 4)) : lanes_for(locations);
    const int64_t threads = grouping.questions * maps_of<T>(*this).bundles() * lanes;
    const int64_t slices = slices_to_fill(blocks_for(threads), ceil_div(locations, 16 * lanes));
    const Sliced<T> result(context, pooled, grouping.questions * channels, slices);
    launch(context, pool<T>, blocks_for(threads * slices), *this, as<Sum<T>>(weights), result,
           lanes);
    add_up(context, result);
  });
}

void Pooling::grad_maps(Context& context, const Groups& groups, const void* weights,
                        const void* grad_pooled, void* grad_maps) const {
  dispatch(dtype, [&](auto element) {
    using T = decltype(element);
    const Maps<T> result{as<T>(grad_maps), locations, channels, channels_last};
    const int lanes = lanes_for(grouping.questions / grouping.images / 8);
    launch(context, unpool<T>, blocks_for(grouping.images * result.places() * lanes), *this, groups,
           as<Sum<T>>(weights), as<T>(grad_pooled), result, lanes);
  });
}

const void* Pooling::grad_weights(Context& context, const void* grad_pooled) const {
  const void* result = nullptr;
  dispatch(dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t size = grouping.questions * locations;
    const int lanes = smaller(channels_last ? 32 : 4, lanes_for(maps_of<T>(*this).bundles() / 4));
    Sum<T>* sums = scratch<Sum<T>>(context, size);
    launch(context, dot_locations<T>, blocks_for(size * lanes), *this, as<T>(grad_pooled), sums,
           lanes);
    result = sums;
  });
  return result;
}

}  // namespace rsvqa::cuda
