#include <array>
#include <cmath>

#include "ops/call.h"

namespace rsvqa {
namespace {

constexpr const char* kName = "attention";

// Heads are usually views of a (batch, rows, heads * depth) projection, and are read in place.
Heads read_heads(Call& call, const Attention& p, const char* name, const Tensor& tensor,
                 int64_t rows, int64_t depth) {
  const std::array shape = {p.batch, p.heads, rows, depth};
  call.check(name, tensor, shape, call.values);
  const auto strides = tensor.strides();
  if (strides[3] == 1) return {tensor.data_ptr(), strides[0], strides[1], strides[2]};
  return {call.read(name, tensor, shape, call.values), p.heads * rows * depth, rows * depth, depth};
}

// Results are laid out like such a projection, so that joining the heads copies nothing.
Tensor make_heads(Call& call, const Attention& p, Heads& heads, int64_t rows, int64_t depth) {
  heads = {nullptr, rows * p.heads * depth, depth, p.heads * depth};
  return call.make(heads.data, {p.batch, p.heads, rows, depth}, call.values,
                   {heads.batch_stride, heads.head_stride, heads.row_stride, 1});
}

Attention describe(Call& call, const Tensor& query, const Tensor& key, const Tensor& value,
                   const Optional& key_lengths, const Optional& seed, double dropout_p,
                   std::optional<double> scale) {
  const auto sizes = [&](const char* name, const Tensor& tensor) {
    return call.sizes(name, tensor, {"batch", "heads", "length", "depth"}, 3);
  };
  const int64_t *queries = sizes("query", query), keys = sizes("key", key)[2];
  Attention p = {.dtype = call.dtype,
                 .batch = queries[0],
                 .heads = queries[1],
                 .queries = queries[2],
                 .keys = keys,
                 .depth = queries[3],
                 .value_depth = sizes("value", value)[3],
                 .scale = scale.value_or(1 / std::sqrt(double(queries[3]))),
                 .dropout_p = dropout_p,
                 .key_lengths = call.read_indices("key_lengths", key_lengths, queries[0], keys + 1),
                 .seed = read_dropout(call, dropout_p, seed)};
  p.query = read_heads(call, p, "query", query, p.queries, p.depth);
  p.key = read_heads(call, p, "key", key, p.keys, p.depth);
  p.value = read_heads(call, p, "value", value, p.keys, p.value_depth);
  return p;
}

bool has_work(const Attention& p) { return p.batch * p.heads * p.queries * p.keys > 0; }

// Without `keep`, the probabilities have no rows.
std::tuple<Tensor, Tensor, Tensor> forward(Tensor query, Tensor key, Tensor value,
                                           Optional key_lengths, Optional seed, double dropout_p,
                                           std::optional<double> scale, bool keep) {
  Call call(kName, "query", query);
  Attention p = describe(call, query, key, value, key_lengths, seed, dropout_p, scale);
  const std::tuple results{
      make_heads(call, p, p.output, p.queries, p.value_depth),
      call.make(p.logsumexp, {p.batch, p.heads, p.queries}, call.sums),
      call.make(p.probabilities, {keep * p.batch, p.heads, p.queries, p.keys}, call.values)};
  if (!keep) p.probabilities = nullptr;
  call.launch(call.backend->attention.forward, p, has_work(p));
  return results;
}

std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, Tensor query, Tensor key, Tensor value,
                                            Optional key_lengths, Optional seed, Tensor output,
                                            Tensor logsumexp, Tensor probabilities,
                                            double dropout_p, std::optional<double> scale,
                                            bool keep) {
  Call call(kName, "query", query);
  Attention p = describe(call, query, key, value, key_lengths, seed, dropout_p, scale);
  p.grad_output = read_heads(call, p, "grad", grad, p.queries, p.value_depth);
  p.output = read_heads(call, p, "output", output, p.queries, p.value_depth);
  p.logsumexp = call.read("logsumexp", logsumexp, {p.batch, p.heads, p.queries}, call.sums);
  if (keep) {
    p.probabilities = call.read("probabilities", probabilities,
                                {p.batch, p.heads, p.queries, p.keys}, call.values);
  }
  const std::tuple grads{make_heads(call, p, p.grad_query, p.queries, p.depth),
                         make_heads(call, p, p.grad_key, p.keys, p.depth),
                         make_heads(call, p, p.grad_value, p.keys, p.value_depth)};
  call.launch(call.backend->attention.backward, p, has_work(p));
  return grads;
}

#define TENSORS "Tensor query, Tensor key, Tensor value, Tensor? key_lengths, Tensor? seed"
#define SAVED "Tensor output, Tensor logsumexp, Tensor probabilities"
RSVQA_OP("attention", "(" TENSORS ", float dropout_p, float? scale, bool keep) -> (" SAVED ")",
         "(Tensor grad, " TENSORS ", " SAVED
         ", float dropout_p, float? scale, bool keep) -> (Tensor, Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
