#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "cross_modal_attention";

CrossModal describe(Call& call, const Tensor& keys, const Tensor& values, const Tensor& guide,
                    const Tensor& weight, const Tensor& bias, const Optional& index, bool pool) {
  const int64_t* sizes = call.sizes("keys", keys, {"images", "locations", "channels"});
  const int64_t images = sizes[0], L = sizes[1], C = sizes[2];
  const int64_t E = call.sizes("values", values, {"images", "locations", "channels"})[2];
  const int64_t N = call.sizes("guide", guide, {"questions", "channels"})[0];
  return {.dtype = call.dtype,
          .grouping = call.read_grouping(index, N, images),
          .locations = L,
          .channels = C,
          .value_channels = E,
          .pool = pool,
          .keys = call.read("keys", keys, {images, L, C}, call.values),
          .values = call.read("values", values, {images, L, E}, call.values),
          .guide = call.read("guide", guide, {N, C}, call.values),
          .weight = call.read("weight", weight, {C, C}, call.values),
          .bias = call.read("bias", bias, {C}, call.values)};
}

// Without `keep`, the probabilities have no rows.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> forward(Tensor keys, Tensor values, Tensor guide,
                                                           Tensor weight, Tensor bias,
                                                           Optional index, bool pool, bool keep) {
  Call call(kName, "keys", keys);
  CrossModal p = describe(call, keys, values, guide, weight, bias, index, pool);
  const int64_t N = p.grouping.questions, L = p.locations, E = p.value_channels;
  const std::tuple results{
      pool ? call.make(p.output, {N, E}, call.values) : call.make(p.output, {N, L, E}, call.values),
      call.make(p.mean_attention, {N, L}, call.sums), call.make(p.logsumexp, {N, L}, call.sums),
      call.make(p.projected, {p.grouping.images, L, p.channels}, call.values),
      call.make(p.probabilities, {keep * N, L, L}, call.values)};
  if (!keep) p.probabilities = nullptr;
  call.launch(call.backend->cross_modal_attention.forward, p, N > 0);
  return results;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> backward(Tensor grad, Tensor keys, Tensor values,
                                                            Tensor guide, Tensor weight,
                                                            Tensor bias, Optional index,
                                                            Tensor mean_attention, Tensor logsumexp,
                                                            Tensor projected, Tensor probabilities,
                                                            bool pool, bool keep) {
  Call call(kName, "keys", keys);
  CrossModal p = describe(call, keys, values, guide, weight, bias, index, pool);
  const int64_t images = p.grouping.images, N = p.grouping.questions;
  const int64_t L = p.locations, C = p.channels, E = p.value_channels;
  p.grad_output = pool ? call.read("grad", grad, {N, E}, call.values)
                       : call.read("grad", grad, {N, L, E}, call.values);
  p.mean_attention = call.read("mean_attention", mean_attention, {N, L}, call.sums);
  p.logsumexp = call.read("logsumexp", logsumexp, {N, L}, call.sums);
  p.projected = call.read("projected", projected, {images, L, C}, call.values);
  if (keep) p.probabilities = call.read("probabilities", probabilities, {N, L, L}, call.values);
  const std::tuple grads{call.make(p.grad_keys, {images, L, C}, call.values),
                         call.make(p.grad_values, {images, L, E}, call.values),
                         call.make(p.grad_guide, {N, C}, call.values),
                         call.make(p.grad_weight, {C, C}, call.values),
                         call.make(p.grad_bias, {C}, call.values)};
  call.launch(call.backend->cross_modal_attention.backward, p, N > 0);
  return grads;
}

#define TENSORS \
  "Tensor keys, Tensor values, Tensor guide, Tensor weight, Tensor bias, Tensor? index"
#define SAVED "Tensor mean_attention, Tensor logsumexp, Tensor projected, Tensor probabilities"
RSVQA_OP("cross_modal_attention",
         "(" TENSORS ", bool pool, bool keep) -> (Tensor output, " SAVED ")",
         "(Tensor grad, " TENSORS ", " SAVED
         ", bool pool, bool keep) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
