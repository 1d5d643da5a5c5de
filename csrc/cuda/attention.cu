// Multi-head attention, with the scores, key mask, softmax and dropout kept on the chip. One launch
// in each direction. Backward forms the probabilities again from `logsumexp`, and the dropout mask
// from the seed.
//
// Floor, for each head of L rows and D columns: forward moves 4 L D elements and does 4 L L D
// operations; backward moves 8 L D and does 10 L L D. At L = 49 in half precision that is about 30
// operations a byte, so memory sets the floor on tensor cores.
#include "cuda/dropout.cuh"
#include "cuda/ops.cuh"
#include "cuda/tile.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
struct Problem : Attention {
  DeviceDropout<Sum<T>> dropout{seed, dropout_p};
  Sum<T> factor = scale;
  Sum<T>*pending_query = nullptr, *pending_key = nullptr, *pending_value = nullptr;
};

// One head of one sample.
template <class T>
struct Head {
  using A = Sum<T>;
  const Problem<T>& p;
  const unsigned number, sample = number / unsigned(p.heads);
  const int64_t given = p.key_lengths ? p.key_lengths[sample] : p.keys;
  const bool valid = within(given, p.keys + 1);
  const int64_t length = valid ? given : 0;

  RSVQA_DEVICE Matrix<T> matrix(const Heads& of, int64_t rows, int64_t columns) const {
    const int64_t offset = sample * of.batch_stride + (number - sample * p.heads) * of.head_stride;
    return {as<T>(of.data) + offset, rows, columns, of.row_stride};
  }
  RSVQA_DEVICE Matrix<T> query() const { return matrix(p.query, p.queries, p.depth); }
  RSVQA_DEVICE Matrix<T> key() const { return matrix(p.key, length, p.depth); }
  RSVQA_DEVICE Matrix<T> value() const { return matrix(p.value, length, p.value_depth); }
  RSVQA_DEVICE Matrix<T> output() const { return matrix(p.output, p.queries, p.value_depth); }
  RSVQA_DEVICE Matrix<T> grad_output() const {
    return matrix(p.grad_output, p.queries, p.value_depth);
  }
  RSVQA_DEVICE A* logsumexp() const { return as<A>(p.logsumexp) + number * p.queries; }
  RSVQA_DEVICE A without_keys() const { return valid ? 0 : NAN; }
  RSVQA_DEVICE auto dropout(int64_t row) const { return p.dropout.row(number * p.queries + row); }

  RSVQA_DEVICE Strip<T> scores(Workspace<T>& workspace, int64_t top, int64_t left) const {
    Strip<T> strip =
        Product<T, Form::a_bt>(workspace, top, left).add(query(), key(), 0, p.depth).finish();
    const Inside<kStrip<T>> inside(strip.column, length);
    for (int i = 0; i < kStrip<T>; ++i) strip[i] = inside(i) ? strip[i] * p.factor : -INFINITY;
    return strip;
  }

  RSVQA_DEVICE Accumulator<T> grad_query() const {
    return {matrix(p.grad_query, p.queries, p.depth),
            p.keys,
            p.pending_query,
            number,
            length ? p.queries : 0,
            without_keys()};
  }
  RSVQA_DEVICE Accumulator<T> grad_by_key(const Heads& of, int64_t columns, A* pending) const {
    return {matrix(of, p.keys, columns), p.queries, pending, number, length, without_keys()};
  }
};

// A block makes one tile of the output, with a running softmax over the tiles of keys.
template <class T>
RSVQA_KERNEL attend(const __grid_constant__ Problem<T> p) {
  auto& workspace = shared<Workspace<T>>();
  Coordinates block{blockIdx.x};
  const int64_t left = block.next(tiles<T>(p.value_depth)) * kTile<T>;
  const int64_t top = block.next(tiles<T>(p.queries)) * kTile<T>;
  const Head<T> head{p, unsigned(block.rest)};

  Strip<T> output(top, left);
  RunningSoftmax<Sum<T>> softmax;
  for (int64_t key = 0; key < head.length; key += kTile<T>) {
    Strip<T> weights = head.scores(workspace, top, key);
    output.values() = scaled(output, softmax.absorb(weights, kRowLanes<T>));
    if (p.seed) {
      const auto dropout = head.dropout(weights.row);
      for (int i = 0; i < kStrip<T>; ++i) weights[i] *= dropout(weights.column + i);
    }
    workspace.keep(weights);
    KeptProduct<T, Form::ab> product(workspace, top, left);
    product.add(Kept(), head.value(), key, smaller(key + kTile<T>, head.length));
    add_scaled(output, Sum<T>(1), product.finish());
  }

  output.values() = scaled(output, head.length ? 1 / softmax.sum : head.without_keys());
  head.output().write(output);
  if (output.column == 0 && output.row < p.queries) {
    head.logsumexp()[output.row] = head.length ? softmax.logsumexp() : head.without_keys();
  }
}

// sum(weights * grad_weights) over all keys, which equals this product of two rows.
template <class T>
RSVQA_DEVICE Sum<T> expected_gradient(const Head<T>& head, int64_t top) {
  Sum<T> sum = 0;
  for (Strip<T> at(top, 0); at.column < head.p.value_depth; at.column += kTile<T>) {
    sum += dot(head.output().read(at), head.grad_output().read(at));
  }
  return lane_sum(sum, kRowLanes<T>);
}

// A block owns a whole head, so that no sum crosses blocks.
template <class T>
RSVQA_KERNEL attend_backward(const __grid_constant__ Problem<T> p) {
  auto& workspace = shared<Workspace<T>>();
  const Head<T> head{p, blockIdx.x};
  const bool one_tile =
      head.length <= kTile<T>;  // then the expected gradient is at hand, unrounded
  for (int64_t top = 0; top < p.queries; top += kTile<T>) {
    Sum<T> expected = one_tile ? 0 : expected_gradient(head, top);
    for (int64_t key = 0; key < p.keys; key += kTile<T>) {
      Strip<T> weights = head.scores(workspace, top, key);
      const Sum<T> logsumexp = weights.row < p.queries ? head.logsumexp()[weights.row] : INFINITY;
      Product<T, Form::a_bt> product(workspace, top, key);
      Strip<T> grad = product.add(head.grad_output(), head.value(), 0, p.value_depth).finish();

      const auto dropout = head.dropout(grad.row);
      Strip<T> dropped = weights;
      for (int i = 0; i < kStrip<T>; ++i) {
        weights[i] = exp(weights[i] - logsumexp);
        dropped[i] = weights[i] * dropout(grad.column + i);
        grad[i] *= dropped[i];
      }
      workspace.keep(dropped);
      if (one_tile) expected = lane_sum(total(grad), kRowLanes<T>);
      for (int i = 0; i < kStrip<T>; ++i) grad[i] = (grad[i] - weights[i] * expected) * p.factor;

      head.grad_by_key(p.grad_value, p.value_depth, p.pending_value)
          .template add<Form::at_b>(workspace, head.grad_output(), key, top);
      workspace.keep(grad);
      head.grad_by_key(p.grad_key, p.depth, p.pending_key)
          .template add<Form::at_b>(workspace, head.query(), key, top);
      head.grad_query().template add<Form::ab>(workspace, head.key(), top, key);
    }
  }
}

}  // namespace

void attention_forward(const Attention& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t blocks = p.batch * p.heads * tiles<T>(p.queries) * tiles<T>(p.value_depth);
    launch<Workspace<T>>(context, attend<T>, blocks, Problem<T>{p});
  });
}

void attention_backward(const Attention& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t heads = p.batch * p.heads;
    Problem<T> problem{p};
    problem.pending_query = Accumulator<T>::room(context, p.keys, heads * p.queries * p.depth);
    problem.pending_key = Accumulator<T>::room(context, p.queries, heads * p.keys * p.depth);
    problem.pending_value =
        Accumulator<T>::room(context, p.queries, heads * p.keys * p.value_depth);
    launch<Workspace<T>>(context, attend_backward<T>, heads, problem);
  });
}

}  // namespace rsvqa::cuda
