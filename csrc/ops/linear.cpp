#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "linear";

Linear describe(Call& call, const Tensor& input, const Tensor& weight) {
  const int64_t* sizes = call.sizes("input", input, {"rows", "inputs"});
  const int64_t rows = sizes[0], inputs = sizes[1];
  const int64_t outputs = call.sizes("weight", weight, {"outputs", "inputs"}, 0)[0];
  return {.dtype = call.dtype,
          .rows = rows,
          .inputs = inputs,
          .outputs = outputs,
          .input = call.read("input", input, {rows, inputs}, call.values),
          .weight = call.read("weight", weight, {outputs, inputs}, call.sums)};
}

Tensor forward(Tensor input, Tensor weight, Optional bias) {
  Call call(kName, "input", input);
  Linear p = describe(call, input, weight);
  p.bias = call.read("bias", bias, {p.outputs}, call.sums);
  const Tensor output = call.make(p.output, {p.rows, p.outputs}, call.values);
  call.launch(call.backend->linear.forward, p, p.rows > 0);
  return output;
}

// Without `for_input`, the first gradient has no rows.
std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, Tensor input, Tensor weight,
                                            bool for_input) {
  Call call(kName, "input", input);
  Linear p = describe(call, input, weight);
  p.grad_output = call.read("grad", grad, {p.rows, p.outputs}, call.values);
  const std::tuple grads{call.make(p.grad_input, {for_input * p.rows, p.inputs}, call.values),
                         call.make(p.grad_weight, {p.outputs, p.inputs}, call.sums),
                         call.make(p.grad_bias, {p.outputs}, call.sums)};
  if (!for_input) p.grad_input = nullptr;
  call.launch(call.backend->linear.backward, p, p.rows > 0);
  return grads;
}

RSVQA_OP("linear", "(Tensor input, Tensor weight, Tensor? bias) -> Tensor",
         "(Tensor grad, Tensor input, Tensor weight, bool for_input) -> (Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
