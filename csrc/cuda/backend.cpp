#include "cuda/ops.cuh"

const rsvqa::Backend* rsvqa_backend() {
  using namespace rsvqa::cuda;
  static const rsvqa::Backend backend = [] {
    rsvqa::Backend kernels{};
    kernels.name = RSVQA_ARCHITECTURES;
    kernels.float16 = true;
    kernels.host_checks = false;
    kernels.affine_sample = {affine_sample_forward, affine_sample_backward};
    kernels.affine_pool = {affine_pool_forward, affine_pool_backward};
    kernels.cross_modal_attention = {cross_modal_forward, cross_modal_backward};
    kernels.locate_crops = {locator_forward, locator_backward};
    kernels.attention = {attention_forward, attention_backward};
    kernels.weighted_loss = {loss_forward, loss_backward};
    kernels.residual_layer_norm = {residual_norm_forward, residual_norm_backward};
    return kernels;
  }();
  return &backend;
}
