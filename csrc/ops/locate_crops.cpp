#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "locate_crops";
constexpr int64_t kOutputs = Locator::outputs;

Locator describe(Call& call, const Tensor& keys, const Tensor& guide, const Tensor& weight,
                 const Tensor& bias, const Optional& index) {
  const int64_t* sizes = call.sizes("keys", keys, {"images", "locations", "channels"});
  const int64_t images = sizes[0], L = sizes[1], C = sizes[2];
  const int64_t N = call.sizes("guide", guide, {"questions", "channels"})[0];
  const int64_t crops =
      call.sizes("weight", weight, {"crops", "outputs", "locations", "channels / crops"}, 0)[0];
  call.require(C % crops == 0, "weight's ", crops, " crops do not divide ", C, " channels");
  return {.dtype = call.dtype,
          .grouping = call.read_grouping(index, N, images),
          .locations = L,
          .channels = C,
          .crops = crops,
          .keys = call.read("keys", keys, {images, L, C}, call.values),
          .guide = call.read("guide", guide, {N, C}, call.values),
          .weight = call.read("weight", weight, {crops, kOutputs, L, C / crops}, call.sums),
          .bias = call.read("bias", bias, {crops, kOutputs}, call.sums)};
}

Tensor forward(Tensor keys, Tensor guide, Tensor weight, Tensor bias, Optional index) {
  Call call(kName, "keys", keys);
  Locator p = describe(call, keys, guide, weight, bias, index);
  const Tensor output = call.make(p.output, {p.grouping.questions, p.crops, kOutputs}, call.sums);
  call.launch(call.backend->locate_crops.forward, p, p.grouping.questions > 0);
  return output;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> backward(Tensor grad, Tensor keys, Tensor guide,
                                                    Tensor weight, Tensor bias, Optional index) {
  Call call(kName, "keys", keys);
  Locator p = describe(call, keys, guide, weight, bias, index);
  const int64_t N = p.grouping.questions, L = p.locations, C = p.channels;
  p.grad_output = call.read("grad", grad, {N, p.crops, kOutputs}, call.sums);
  const std::tuple grads{call.make(p.grad_keys, {p.grouping.images, L, C}, call.values),
                         call.make(p.grad_guide, {N, C}, call.values),
                         call.make(p.grad_weight, {p.crops, kOutputs, L, C / p.crops}, call.sums),
                         call.make(p.grad_bias, {p.crops, kOutputs}, call.sums)};
  call.launch(call.backend->locate_crops.backward, p, N > 0);
  return grads;
}

#define TENSORS "Tensor keys, Tensor guide, Tensor weight, Tensor bias, Tensor? index"
RSVQA_OP("locate_crops", "(" TENSORS ") -> Tensor",
         "(Tensor grad, " TENSORS ") -> (Tensor, Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
