// pooled[question] = weights[question] @ maps[its image], which ends both affine_pool and the
// pooled cross-modal attention.
#pragma once

#include "cuda/groups.cuh"

namespace rsvqa::cuda {

// A location of weight 0 has no effect, whatever it holds.
struct Pooling {
  Dtype dtype;
  Grouping grouping;
  int64_t locations, channels;
  bool channels_last;
  const void* maps;  // (images, locations, channels), or with channels before locations

  // `weights` are [sum] (questions, locations), and NaN where the image is out of range.
  void forward(Context& context, const void* weights, void* pooled) const;
  void grad_maps(Context& context, const Groups& groups, const void* weights,
                 const void* grad_pooled, void* grad_maps) const;
  // Returns scratch memory, laid out like `weights`.
  const void* grad_weights(Context& context, const void* grad_pooled) const;
};

}  // namespace rsvqa::cuda
