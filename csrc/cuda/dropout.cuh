// Dropout whose double-precision set-up is done once, on the host, and not by every thread.
#pragma once

#include "common/dropout.h"
#include "cuda/launch.cuh"

namespace rsvqa::cuda {

template <class A>
class DeviceDropout {
 public:
  // One row's factors: 0 where an element is dropped.
  struct Row {
    DropoutRow mask;
    A scale;

    RSVQA_DEVICE A operator()(int64_t column) const {
      return mask.threshold == 0 || mask.keeps(uint32_t(column)) ? scale : 0;
    }
  };

  DeviceDropout(const int64_t* seed, double p)
      : seed_(seed), unseeded_(seed ? &kPlaceholder : nullptr, p) {}

  RSVQA_DEVICE Row row(int64_t number) const {
    Dropout<A> dropout = unseeded_;
    if (seed_) dropout.seed = *seed_;
    return {dropout.row(number), dropout.scale};
  }

 private:
  static constexpr int64_t kPlaceholder = 0;  // the host cannot read the seed without waiting
  const int64_t* seed_;
  Dropout<A> unseeded_;
};

}  // namespace rsvqa::cuda
