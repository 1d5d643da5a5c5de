#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "linear";

Linear describe(Call& call, const Tensor& input, const Tensor& weight) {
  const auto [rows, inputs] = call.rows_and_columns("input", input);
  const int64_t outputs = call.sizes("weight", weight, {"outputs", "inputs"}, 0)[0];
  return {.dtype = call.dtype,
          .rows = rows,
          .inputs = inputs,
          .outputs = outputs,
          .input = call.read("input", input, input.sizes(), call.values),
          .weight = call.read("weight", weight, {outputs, inputs}, call.sums)};
}

std::vector<int64_t> output_shape(const Tensor& input, const Linear& p) {
  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() = p.outputs;
  return shape;
}

Tensor forward(Tensor input, Tensor weight, Optional bias) {
  Call call(kName, "input", input);
  Linear p = describe(call, input, weight);
  p.bias = call.read("bias", bias, {p.outputs}, call.sums);
  const Tensor output = call.make(p.output, output_shape(input, p), call.values);
  call.launch(call.backend->linear.forward, p, p.rows > 0);
  return output;
}

// Without `for_input`, the first gradient is empty.
std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, Tensor input, Tensor weight,
                                            bool for_input) {
  Call call(kName, "input", input);
  Linear p = describe(call, input, weight);
  p.grad_output = call.read("grad", grad, output_shape(input, p), call.values);
  const std::tuple grads{
      call.make(p.grad_input, for_input ? input.sizes() : Shape(kNothing), call.values),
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
