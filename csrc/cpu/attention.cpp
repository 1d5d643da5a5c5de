// Multi-head attention with key lengths and dropout, one head at a time. A block of queries meets
// all the keys at once, so the scores stay in cache and the softmax needs no rescaling. Backward
// forms the dropout mask again, and the probabilities too unless they were kept.
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/product.h"
#include "cpu/softmax.h"

namespace rsvqa::RSVQA_ISA {
namespace {

constexpr int64_t kBlock = 16 * kTileRows;  // queries

template <class T>
struct Head {
  const Attention& p;
  const int64_t number, sample = number / p.heads, head = number % p.heads;
  const int64_t next_sample = sample + (head + 1 == p.heads), next_head = (head + 1) % p.heads;
  const int64_t keys = p.key_lengths ? p.key_lengths[sample] : p.keys;

  Matrix<T> of(const Heads& heads, int64_t rows, int64_t columns) const {
    const int64_t start = sample * heads.batch_stride + head * heads.head_stride;
    return {static_cast<T*>(heads.data) + start, rows, columns, heads.row_stride};
  }
  Sum<T>* logsumexp() const { return static_cast<Sum<T>*>(p.logsumexp) + number * p.queries; }
  Matrix<T> kept(int64_t first) const {
    return matrix<T>(p.probabilities, p.queries, p.keys, number).some_rows(first, kBlock);
  }

  // A head's rows are short and far apart, which the hardware's prefetchers do not follow. So each
  // row of the softmax, which needs no memory, asks for a row of the next head's arrays.
  template <class... Arrays>
  RSVQA_INLINE void prefetch_next(int64_t row, const Arrays&... arrays) const {
    const auto one = [&](const Heads& heads) RSVQA_LAMBDA {
      const T* start = static_cast<const T*>(heads.data) + next_sample * heads.batch_stride +
                       next_head * heads.head_stride + row * heads.row_stride;
      for (int64_t i = 0; i < p.depth; i += 64 / sizeof(T)) __builtin_prefetch(start + i, 0, 2);
    };
    (one(arrays), ...);
  }
};

template <class T>
void zero_from_row(const Matrix<T> matrix, int64_t first) {
  for (int64_t row = first; row < matrix.rows; ++row) fill(matrix[row], matrix.columns, 0);
}

template <class T, class Body>
void each_head(const Attention& p, Context& context, Body body) {
  const int64_t cycles = 1000 + p.queries * p.keys * (p.depth + p.value_depth) / 16;
  parallel(context, Shares(context, p.batch * p.heads, cycles),
           [&](int64_t, int64_t first, int64_t end) {
             for (int64_t number = first; number < end; ++number) body(Head<T>{p, number});
           });
}

template <class T>
void forward(const Attention& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const Dropout<A> dropout(p.seed, p.dropout_p);
  each_head<T>(p, context, [&](const Head<T> head) {
    const Matrix<T> output = head.of(p.output, p.queries, p.value_depth);
    if (p.probabilities && head.keys < p.keys) fill(head.kept(0).data, p.queries * p.keys, 0);
    if (head.keys == 0) return zero_from_row(output, 0), fill(head.logsumexp(), p.queries, 0);

    Scratch outer;
    const auto key = right_transposed<W>(outer, head.of(p.key, head.keys, p.depth));
    const auto value = right<W>(outer, head.of(p.value, head.keys, p.value_depth));
    for (int64_t first = 0; first < p.queries; first += kBlock) {
      Scratch scratch;
      const Matrix<T> query = head.of(p.query, p.queries, p.depth).some_rows(first, kBlock);
      const Tile<A> scores(scratch, query.rows, head.keys);
      multiply(left<W>(scratch, query), key, scores, {.scale = A(p.scale)});
      T* const kept = p.probabilities ? head.kept(first).data : nullptr;
      softmax(scores, head.logsumexp() + first,
              [&](int64_t r, int64_t i, Vec<A> v, auto count) RSVQA_LAMBDA {
                if (i == 0) head.prefetch_next(first + r, p.query, p.key, p.value, p.output);
                store(scores[r] + i, v);
                if (kept) store(kept + r * p.keys + i, v, count);
              });
      for (int64_t r = 0; p.seed && r < scores.rows; ++r) {
        const DropoutRow mask = dropout.row(head.number * p.queries + first + r);
        for (int64_t i = 0; i < head.keys; i += kLanes<A>) {
          store(scores[r] + i, scores.load(r, i) * dropout_factors(dropout, mask, i));
        }
      }
      multiply(left<W>(scratch, scores), value, output.some_rows(first, kBlock));
    }
  });
}

template <class T>
void backward(const Attention& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const Dropout<A> dropout(p.seed, p.dropout_p);
  each_head<T>(p, context, [&](const Head<T> head) {
    const Matrix<T> grad_query = head.of(p.grad_query, p.queries, p.depth);
    const Matrix<T> grad_key = head.of(p.grad_key, p.keys, p.depth);
    const Matrix<T> grad_value = head.of(p.grad_value, p.keys, p.value_depth);
    zero_from_row(grad_key, head.keys);
    zero_from_row(grad_value, head.keys);
    if (head.keys == 0) return zero_from_row(grad_query, 0);

    Scratch outer;
    const Matrix<T> keys = head.of(p.key, head.keys, p.depth);
    const auto key = right<W>(outer, keys);
    const auto key_transposed = p.probabilities ? Right<W>{} : right_transposed<W>(outer, keys);
    const auto value = right_transposed<W>(outer, head.of(p.value, head.keys, p.value_depth));
    const bool one_block = p.queries <= kBlock;
    const Tile<A> key_sums(outer, one_block ? 0 : head.keys, p.depth);
    const Tile<A> value_sums(outer, one_block ? 0 : head.keys, p.value_depth);

    for (int64_t first = 0; first < p.queries; first += kBlock) {
      Scratch scratch;
      const Matrix<T> query = head.of(p.query, p.queries, p.depth).some_rows(first, kBlock);
      const auto grad = head.of(p.grad_output, p.queries, p.value_depth).some_rows(first, kBlock);
      const Tile<A> weights(scratch, query.rows, head.keys), slopes(scratch, query.rows, head.keys);
      const Tile<A> dropped = p.seed ? Tile<A>(scratch, query.rows, head.keys) : weights;
      if (p.probabilities) {
        copy(head.kept(first).some_columns(0, head.keys), weights);
      } else {
        multiply(left<W>(scratch, query), key_transposed, weights, {.scale = A(p.scale)});
        const A* logsumexp = head.logsumexp() + first;
        for (int64_t r = 0; r < query.rows; ++r) exponentiate(weights[r], head.keys, logsumexp[r]);
      }
      multiply(left<W>(scratch, grad), value, slopes);

      for (int64_t r = 0; p.seed && r < query.rows; ++r) {
        const DropoutRow mask = dropout.row(head.number * p.queries + first + r);
        each_vector<A>(head.keys, [&](int64_t i, auto count) RSVQA_LAMBDA {
          const Vec<A> factors = dropout_factors(dropout, mask, i);
          store(dropped[r] + i, weights.load(r, i, count) * factors);
          store(slopes[r] + i, slopes.load(r, i, count) * factors);
        });
      }
      for (int64_t r = 0; r < query.rows; ++r) {
        head.prefetch_next(first + r, p.query, p.key, p.value, p.grad_output, p.grad_query,
                           p.grad_key, p.grad_value);
        softmax_backward(weights[r], slopes[r], slopes[r], head.keys, A(p.scale));
      }

      multiply(left<W>(scratch, slopes), key, grad_query.some_rows(first, kBlock));
      const auto over_queries = [&](Tile<A> a, Matrix<T> b, Tile<A> sums, Matrix<T> result) {
        Scratch inner;
        const auto lhs = left_transposed<W>(inner, a);
        if (one_block) return multiply(lhs, right<W>(inner, b), result);
        multiply(lhs, right<W>(inner, b), sums, {.accumulate = first > 0});
        if (first + kBlock >= p.queries) copy(Matrix<A>(sums), result);
      };
      over_queries(slopes, query, key_sums, grad_key);
      over_queries(dropped, grad, value_sums, grad_value);
    }
  });
}

}  // namespace

constinit const Kernel<Attention> attention = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
