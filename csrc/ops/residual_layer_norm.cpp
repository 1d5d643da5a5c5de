#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "residual_layer_norm";

ResidualNorm describe(Call& call, const Tensor& input, const Tensor& residual, const Tensor& weight,
                      const Optional& seed, double dropout_p) {
  const auto [rows, columns] = call.rows_and_columns("input", input);
  return {.dtype = call.dtype,
          .rows = rows,
          .columns = columns,
          .dropout_p = dropout_p,
          .seed = read_dropout(call, dropout_p, seed),
          .input = call.read("input", input, input.sizes(), call.values),
          .residual = call.read("residual", residual, input.sizes(), call.values),
          .weight = call.read("weight", weight, {columns}, call.sums)};
}

std::tuple<Tensor, Tensor> forward(Tensor input, Tensor residual, Tensor weight, Tensor bias,
                                   Optional seed, double dropout_p, double eps) {
  Call call(kName, "input", input);
  ResidualNorm p = describe(call, input, residual, weight, seed, dropout_p);
  p.eps = eps;
  p.bias = call.read("bias", bias, {p.columns}, call.sums);
  const std::tuple results{call.make(p.output, input.sizes(), call.values),
                           call.make(p.moments, {p.rows, 2}, call.sums)};
  call.launch(call.backend->residual_layer_norm.forward, p, p.rows > 0);
  return results;
}

// Without a seed the first gradient would equal the second, and is empty.
std::tuple<Tensor, Tensor, Tensor, Tensor> backward(Tensor grad, Tensor input, Tensor residual,
                                                    Tensor weight, Optional seed, Tensor moments,
                                                    double dropout_p) {
  Call call(kName, "input", input);
  ResidualNorm p = describe(call, input, residual, weight, seed, dropout_p);
  p.grad_output = call.read("grad", grad, input.sizes(), call.values);
  p.moments = call.read("moments", moments, {p.rows, 2}, call.sums);
  const std::tuple grads{
      call.make(p.grad_input, seed ? input.sizes() : Shape(kNothing), call.values),
      call.make(p.grad_residual, input.sizes(), call.values),
      call.make(p.grad_weight, {p.columns}, call.sums),
      call.make(p.grad_bias, {p.columns}, call.sums)};
  if (!seed) p.grad_input = p.grad_residual;
  call.launch(call.backend->residual_layer_norm.backward, p, p.rows > 0);
  return grads;
}

RSVQA_OP("residual_layer_norm",
         "(Tensor input, Tensor residual, Tensor weight, Tensor bias, Tensor? seed, "
         "float dropout_p, float eps) -> (Tensor output, Tensor moments)",
         "(Tensor grad, Tensor input, Tensor residual, Tensor weight, Tensor? seed, "
         "Tensor moments, float dropout_p) -> (Tensor, Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
