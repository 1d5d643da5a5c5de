// The kernels of one instruction set. Each is defined in the file of its name.
#pragma once

#include "common/backend.h"
#include "cpu/simd.h"

namespace rsvqa::RSVQA_ISA {

extern const Kernel<Sampling> affine_sample, affine_pool;
extern const Kernel<CrossModal> cross_modal_attention;
extern const Kernel<Locator> locate_crops;
extern const Kernel<Attention> attention;
extern const Kernel<Loss> weighted_loss;
extern const Kernel<ResidualNorm> residual_layer_norm;
extern const Kernel<Gru> gru;
extern const Kernel<Linear> linear;

// Calls function<T>(params, context) for the element type that `params.dtype` names.
#define RSVQA_BY_DTYPE(function)                                                  \
  [](const auto& params, Context& context) {                                      \
    if (params.dtype == Dtype::float32) return function<float>(params, context);  \
    if (params.dtype == Dtype::float64) return function<double>(params, context); \
    return function<BFloat16>(params, context);                                   \
  }

}  // namespace rsvqa::RSVQA_ISA
