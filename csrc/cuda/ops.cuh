// Each op's two entry points, defined in the file of the same name.
#pragma once

#include "common/backend.h"

namespace rsvqa::cuda {

void affine_sample_forward(const Sampling&, Context&);
void affine_sample_backward(const Sampling&, Context&);
void affine_pool_forward(const Sampling&, Context&);
void affine_pool_backward(const Sampling&, Context&);
void cross_modal_forward(const CrossModal&, Context&);
void cross_modal_backward(const CrossModal&, Context&);
void locator_forward(const Locator&, Context&);
void locator_backward(const Locator&, Context&);
void attention_forward(const Attention&, Context&);
void attention_backward(const Attention&, Context&);
void loss_forward(const Loss&, Context&);
void loss_backward(const Loss&, Context&);
void residual_norm_forward(const ResidualNorm&, Context&);
void residual_norm_backward(const ResidualNorm&, Context&);

}  // namespace rsvqa::cuda
