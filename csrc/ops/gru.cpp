#include "cpu/prefix_tree.h"
#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "gru";

Gru describe(Call& call, const Tensor& word_gates, const Tensor& weight, const Tensor& bias,
             const Tensor& tokens, const Tensor& lengths) {
  call.require(word_gates.is_cpu(), "there is no kernel for this device");
  const int64_t words = call.sizes("word_gates", word_gates, {"words", "gates"})[0];
  const int64_t H = call.sizes("weight", weight, {"3 * width", "width"})[1];
  const int64_t* sizes = call.sizes("tokens", tokens, {"questions", "positions"}, 2);
  const int64_t N = sizes[0], P = sizes[1];
  const Gru p = {
      .dtype = call.dtype,
      .questions = N,
      .positions = P,
      .words = words,
      .width = H,
      .word_gates = call.read("word_gates", word_gates, {words, 3 * H}, call.values),
      .tokens = static_cast<const int64_t*>(call.read("tokens", tokens, {N, P}, ScalarType::Long)),
      .lengths = call.read_indices("lengths", lengths, N, P + 1),
      .weight = call.read("weight", weight, {3 * H, H}, call.sums),
      .bias = call.read("bias", bias, {3 * H}, call.sums)};
  for (int64_t q = 0; q < N; ++q) {
    for (int64_t i = 0; i < p.lengths[q]; ++i) {
      const int64_t token = p.tokens[q * P + i];
      call.require(token >= 0 && token < words, "tokens[", q, ", ", i, "] is ", token,
                   ", out of the range 0 to ", words - 1);
    }
  }
  return p;
}

int64_t prefixes(const Gru& p) {
  Scratch scratch;
  return PrefixTree(p, scratch).nodes;
}

std::tuple<Tensor, Tensor> forward(Tensor word_gates, Tensor weight, Tensor bias, Tensor tokens,
                                   Tensor lengths) {
  Call call(kName, "word_gates", word_gates);
  Gru p = describe(call, word_gates, weight, bias, tokens, lengths);
  const std::tuple results{call.make(p.output, {p.questions, p.width}, call.values),
                           call.make(p.steps, {prefixes(p), Gru::saved, p.width}, call.values)};
  call.launch(call.backend->gru.forward, p, p.questions * p.words > 0);
  return results;
}

std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, Tensor word_gates, Tensor weight,
                                            Tensor bias, Tensor tokens, Tensor lengths,
                                            Tensor steps) {
  Call call(kName, "word_gates", word_gates);
  Gru p = describe(call, word_gates, weight, bias, tokens, lengths);
  const int64_t H = p.width;
  p.grad_output = call.read("grad", grad, {p.questions, H}, call.values);
  p.steps = call.read("steps", steps, {prefixes(p), Gru::saved, H}, call.values);
  const std::tuple grads{call.make(p.grad_word_gates, {p.words, 3 * H}, call.values),
                         call.make(p.grad_weight, {3 * H, H}, call.sums),
                         call.make(p.grad_bias, {3 * H}, call.sums)};
  call.launch(call.backend->gru.backward, p, p.questions * p.words > 0);
  return grads;
}

#define TENSORS "Tensor word_gates, Tensor weight, Tensor bias, Tensor tokens, Tensor lengths"
RSVQA_OP("gru", "(" TENSORS ") -> (Tensor output, Tensor steps)",
         "(Tensor grad, " TENSORS ", Tensor steps) -> (Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
