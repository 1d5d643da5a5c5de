// Inverting `index` on the device, so that a gradient is gathered by its owner and not scattered.
#pragma once

#include "cuda/reduce.cuh"

namespace rsvqa::cuda {

// -1 if out of range.
RSVQA_DEVICE int64_t image_of(const Grouping& grouping, int64_t question) {
  const int64_t image = grouping.index ? grouping.index[question] : question;
  return within(image, grouping.images) ? image : -1;
}

// For a question whose results are NaN in any case, so that it can take the same path as others.
RSVQA_DEVICE int64_t image_or_first(const Grouping& grouping, int64_t question) {
  const int64_t image = image_of(grouping, question);
  return image < 0 ? 0 : image;
}

// The questions of an image are member(i) for each i of places(image), in rising order.
// Questions whose image is out of range belong to none.
struct Groups {
  int64_t *starts, *members;  // both null without an index

  RSVQA_DEVICE Range places(int64_t image) const {
    return starts ? Range{starts[image], starts[image + 1]} : Range{image, image + 1};
  }
  RSVQA_DEVICE int64_t member(int64_t i) const { return members ? members[i] : i; }
};

Groups group(Context& context, const Grouping& grouping);

}  // namespace rsvqa::cuda
