#include "cpu/kernels.h"

#define RSVQA_QUOTE(name) #name
#define RSVQA_NAME(name) RSVQA_QUOTE(name)

namespace rsvqa::RSVQA_ISA {

// Not a global, whose initialiser would run this instruction set's code on any machine.
const Backend* backend() {
  static const Backend table = {
      .name = RSVQA_NAME(RSVQA_ISA),
      .float16 = false,
      .host_checks = true,
      .affine_sample = affine_sample,
      .affine_pool = affine_pool,
      .cross_modal_attention = cross_modal_attention,
      .locate_crops = locate_crops,
      .attention = attention,
      .weighted_loss = weighted_loss,
      .residual_layer_norm = residual_layer_norm,
      .gru = gru,
      .linear = linear,
  };
  return &table;
}

}  // namespace rsvqa::RSVQA_ISA
