// weighted_cross_entropy and, with `binary`, weighted_binary_cross_entropy.
#include "ops/call.h"

namespace rsvqa {
namespace {

const char* name(bool binary) {
  return binary ? "weighted_binary_cross_entropy" : "weighted_cross_entropy";
}

Loss describe(Call& call, const Tensor& logits, const Tensor& target, bool binary) {
  const int64_t* sizes = call.sizes("logits", logits, {"samples", "classes"});
  Loss p = {.dtype = call.dtype, .rows = sizes[0], .columns = sizes[1]};
  p.logits = call.read("logits", logits, {p.rows, p.columns}, call.values);
  if (binary) {
    p.target_is_sum = target.scalar_type() == call.sums;
    p.soft_target =
        call.read("target", target, {p.rows, p.columns}, p.target_is_sum ? call.sums : call.values);
  } else {
    p.classes = call.read_indices("target", target, p.rows, p.columns);
  }
  return p;
}

// `age_tensor`, if given, stands in for `age`.
std::tuple<Tensor, Tensor, Tensor, Tensor> forward(Tensor logits, Tensor target, Optional weight,
                                                   Optional age_tensor, double age, bool binary) {
  Call call(name(binary), "logits", logits);
  Loss p = describe(call, logits, target, binary);
  p.weight = call.read("weight", weight, {p.rows}, call.sums);
  p.age_tensor = call.read("age", age_tensor, {}, call.sums);
  p.age = age;
  const std::tuple results{call.make(p.loss, {}, call.sums),
                           call.make(p.losses, {p.rows}, call.sums),
                           call.make(p.weights, {p.rows}, call.sums),
                           call.make(p.logsumexp, {binary ? 0 : p.rows}, call.sums)};
  call.launch(call.backend->weighted_loss.forward, p, p.rows > 0);
  return results;
}

Tensor backward(Tensor grad, Tensor logits, Tensor target, Tensor weights, Tensor logsumexp,
                bool binary) {
  Call call(name(binary), "logits", logits);
  Loss p = describe(call, logits, target, binary);
  p.grad_loss = call.read("grad", grad, {}, call.sums);
  p.weights = call.read("weights", weights, {p.rows}, call.sums);
  p.logsumexp = call.read("logsumexp", logsumexp, {binary ? 0 : p.rows}, call.sums);
  const Tensor result = call.make(p.grad_logits, {p.rows, p.columns}, call.values);
  call.launch(call.backend->weighted_loss.backward, p, p.rows > 0);
  return result;
}

RSVQA_OP("weighted_loss",
         "(Tensor logits, Tensor target, Tensor? weight, Tensor? age_tensor, float age, "
         "bool binary) -> (Tensor loss, Tensor losses, Tensor weights, Tensor logsumexp)",
         "(Tensor grad, Tensor logits, Tensor target, Tensor weights, Tensor logsumexp, "
         "bool binary) -> Tensor")

}  // namespace
}  // namespace rsvqa
