// CGA in its folded form (Yuan et al. 2022, eq. 2 and 3). `keys @ weight` is formed once per image.
// Per question, `mixed` exists only as a block of the product's operand, and is reduced to scores
// at once: one L x L x C product forward and two backward. Pooled, the softmax is averaged before
// it meets the values, which leaves one small product per image.
#include "cpu/kernels.h"
#include "cpu/large_product.h"
#include "cpu/normalized.h"
#include "cpu/softmax.h"

namespace rsvqa::RSVQA_ISA {
namespace {

constexpr int64_t kBlock = 12 * kTileRows;  // queries

// What all the questions about one image share.
template <class T>
struct Image {
  using A = Sum<T>;
  using W = Word<T>;

  const CrossModal& p;
  const A scale;
  const Matrix<T> keys, values, projected;
  const Tile<A> unit_keys;
  Right<W> projected_transposed = {};
  A* offsets = nullptr;

  Image(const CrossModal& p, int64_t image, Scratch& scratch, bool needs_scores)
      : p(p),
        scale(1 / square_root(A(p.channels))),
        keys(matrix<T>(p.keys, p.locations, p.channels, image)),
        values(matrix<T>(p.values, p.locations, p.value_channels, image)),
        projected(matrix<T>(p.projected, p.locations, p.channels, image)),
        unit_keys(normalized(scratch, keys)) {
    if (!needs_scores) return;
    projected_transposed = right_transposed<W>(scratch, projected);
    offsets = scratch.take<A>(p.locations);
    for (int64_t r = 0; r < p.locations; ++r) {
      offsets[r] = scale * dot(keys[r], static_cast<const T*>(p.bias), p.channels);
    }
  }

  // A part of `mixed`, as a source.
  static auto mixed(const Matrix<A> unit_keys, const A* unit_guide) {
    return formula(unit_keys.rows, unit_keys.columns,
                   [=](int64_t r, int64_t c, auto count) RSVQA_LAMBDA {
                     return relu(unit_keys.load(r, c, count) + load(unit_guide + c, count));
                   });
  }

  void score(int64_t first, const A* unit_guide, const Tile<A> scores) const {
    // A few rows at a time, so that `mixed` is still in the first-level cache when it is read.
    constexpr int64_t step = 4 * kTileRows;
    for (int64_t r = 0; r < scores.rows; r += step) {
      Scratch scratch;
      const auto rows = unit_keys.some_rows(first + r, min(step, scores.rows - r));
      multiply(left<W>(scratch, mixed(rows, unit_guide)), projected_transposed,
               scores.some_rows(r, step), {.scale = scale, .offsets = offsets});
    }
  }
};

int64_t cycles_per_question(const CrossModal& p) {
  return 500 + p.locations * p.locations * p.channels / 32;
}

template <class T>
void forward(const CrossModal& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const int64_t L = p.locations, C = p.channels, E = p.value_channels, N = p.grouping.questions;
  const int64_t all_keys = p.grouping.images * L;
  large_product<W>(context, as_is(matrix<T>(p.keys, all_keys, C)), as_is(matrix<T>(p.weight, C, C)),
                   matrix<T>(p.projected, all_keys, C));

  Scratch shared;
  const auto means = matrix<A>(p.mean_attention, N, L), logsumexp = matrix<A>(p.logsumexp, N, L);
  ByImage(context, shared, p.grouping, cycles_per_question(p)).each([&](const Run& run) {
    Scratch outer;
    const Image<T> image(p, run.image, outer, true);
    const auto values = right<W>(outer, image.values);
    const Tile<A> guide(outer, 1, C), total(outer, 1, L);

    for (int64_t n = 0; n < run.count; ++n) {
      const int64_t q = run.questions[n];
      normalize(matrix<T>(p.guide, N, C)[q], C, guide.data);
      total.zeroed();
      for (int64_t first = 0; first < L; first += kBlock) {
        Scratch scratch;
        const Tile<A> scores(scratch, min(kBlock, L - first), L);
        T* const kept = p.probabilities ? matrix<T>(p.probabilities, L, L, q)[first] : nullptr;
        image.score(first, guide.data, scores);
        softmax(scores, logsumexp[q] + first,
                [&](int64_t r, int64_t i, Vec<A> probabilities, auto count) RSVQA_LAMBDA {
                  add_to(total.data + i, probabilities);
                  store(scores[r] + i, probabilities);
                  if (kept) store(kept + r * L + i, probabilities, count);
                });
        if (p.pool) continue;
        multiply(left<W>(scratch, scores), values,
                 matrix<T>(p.output, L, E, q).some_rows(first, kBlock));
      }
      for (int64_t i = 0; i < L; ++i) means[q][i] = total.data[i] / L;
    }

    if (!p.pool) return;
    const Tile<A> pooled(outer, run.count, E);
    multiply(left<W>(outer, gathered(means, run.questions, run.count)), values, pooled);
    for (int64_t n = 0; n < run.count; ++n) {
      copy(pooled.some_rows(n, 1), matrix<T>(p.output, 1, E, run.questions[n]));
    }
  });
}

// An image's gradients, summed over its questions.
template <class A>
struct Sums {
  const Tile<A> projected, unit_keys, values, offsets;

  Sums(const CrossModal& p, A* data)
      : projected(data, p.locations, p.channels),
        unit_keys(projected.end(), p.locations, p.channels),
        values(unit_keys.end(), p.locations, p.value_channels),
        offsets(values.end(), 1, p.locations) {}

  static int64_t size(const CrossModal& p) {
    return Tile<A>::size_for(2 * p.locations, p.channels) +
           Tile<A>::size_for(p.locations, p.value_channels) + Tile<A>::size_for(1, p.locations);
  }
};

// From the gradient of a block of scores to those of `projected` and of both halves of `mixed`.
template <class T, class A = Sum<T>, class W = Word<T>>
void through_scores(const Image<T>& image, const Right<W>& projected, int64_t first,
                    const Tile<A> slopes, const A* guide, const Sums<A>& sums, A* grad_guide) {
  Scratch outer;
  const auto by_query = left<W>(outer, slopes), by_key = left_transposed<W>(outer, slopes);
  for (int64_t c = 0; c < projected.columns; c += kPanel<W>) {
    Scratch scratch;
    const auto keys = image.unit_keys.some_rows(first, slopes.rows).some_columns(c, kPanel<W>);
    multiply(by_key, right<W>(scratch, Image<T>::mixed(keys, guide + c)),
             sums.projected.some_columns(c, kPanel<W>), {.accumulate = true});

    const Tile<A> grad_mixed(scratch, keys.rows, keys.columns);
    multiply(by_query, projected.some_columns(c, kPanel<W>), grad_mixed);
    const auto grad_keys = sums.unit_keys.some_rows(first, keys.rows).some_columns(c, kPanel<W>);
    each_vector<A>(keys.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
      const Vec<A> threshold = -load(guide + c + i);
      Vec<A> total = {};
      for (int64_t r = 0; r < keys.rows; ++r) {
        const Vec<A> passed =
            keys.load(r, i) <= threshold ? Vec<A>{} : grad_mixed.load(r, i, count);
        add_to(grad_keys[r] + i, passed);
        total += passed;
      }
      add_to(grad_guide + c + i, total);
    });
  }
}

template <class T, class A = Sum<T>, class W = Word<T>>
void add_run(const CrossModal& p, const Run& run, const Sums<A> sums) {
  const int64_t L = p.locations, C = p.channels, E = p.value_channels, N = p.grouping.questions;
  Scratch outer;
  const Image<T> image(p, run.image, outer, !p.probabilities);
  const auto projected = right<W>(outer, image.projected);
  const auto values = right_transposed<W>(outer, image.values);
  const Tile<A> guide(outer, 1, C), grad_guide(outer, 1, C);

  // Pooled, every query of a question has the same gradient of its probabilities.
  const Tile<A> grad_means(outer, p.pool ? run.count : 0, L);
  if (p.pool) {
    Scratch scratch;
    const auto grads = gathered(matrix<T>(p.grad_output, N, E), run.questions, run.count);
    const auto means = gathered(matrix<A>(p.mean_attention, N, L), run.questions, run.count);
    multiply(left<W>(scratch, grads), values, grad_means, {.scale = A(1) / L});
    multiply(left_transposed<W>(scratch, means), right<W>(scratch, grads), sums.values);
  }

  for (int64_t n = 0; n < run.count; ++n) {
    const int64_t q = run.questions[n];
    const T* raw_guide = matrix<T>(p.guide, N, C)[q];
    normalize(raw_guide, C, guide.data);
    grad_guide.zeroed();
    for (int64_t first = 0; first < L; first += kBlock) {
      Scratch scratch;
      const Tile<A> weights(scratch, min(kBlock, L - first), L);
      const Tile<A> slopes = p.pool ? weights : Tile<A>(scratch, weights.rows, L);
      if (p.probabilities) {
        copy(matrix<T>(p.probabilities, L, L, q).some_rows(first, kBlock), weights);
      } else {
        image.score(first, guide.data, weights);
        const A* logsumexp = matrix<A>(p.logsumexp, N, L)[q] + first;
        for (int64_t r = 0; r < weights.rows; ++r) exponentiate(weights[r], L, logsumexp[r]);
      }
      if (!p.pool) {
        Scratch inner;
        const auto grads = matrix<T>(p.grad_output, L, E, q).some_rows(first, kBlock);
        multiply(left<W>(inner, grads), values, slopes);
        multiply(left_transposed<W>(inner, weights), right<W>(inner, grads), sums.values,
                 {.accumulate = true});
      }
      for (int64_t r = 0; r < weights.rows; ++r) {
        softmax_backward(weights[r], p.pool ? grad_means[n] : slopes[r], slopes[r], L, image.scale);
        for (int64_t i = 0; i < L; i += kLanes<A>) add_to(sums.offsets.data + i, slopes.load(r, i));
      }
      through_scores(image, projected, first, slopes, guide.data, sums, grad_guide.data);
    }
    normalize_backward(raw_guide, grad_guide.data, C, matrix<T>(p.grad_guide, N, C)[q]);
  }
}

template <class T>
void backward(const CrossModal& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const int64_t L = p.locations, C = p.channels, images = p.grouping.images;
  Scratch shared;
  const auto weight = right_transposed<W>(shared, matrix<T>(p.weight, C, C));
  const auto grad_projected = matrix<T>(shared.take<T>(images * L * C), images * L, C);
  const Tile<A> grad_bias = Tile<A>(shared, images, C).zeroed();

  const auto finish = [&](int64_t image, A* data) {
    Scratch scratch;
    const Sums<A> sums(p, data);
    const Matrix<T> keys = matrix<T>(p.keys, L, C, image);
    for (int64_t r = 0; r < L; ++r) {
      normalize_backward(keys[r], sums.unit_keys[r], C, sums.unit_keys[r]);
      const A grad_offset = sums.offsets.data[r];
      each_vector<A>(C, [&](int64_t c, auto count) RSVQA_LAMBDA {
        add_to(sums.unit_keys[r] + c, grad_offset * load(static_cast<const T*>(p.bias) + c, count));
        add_to(grad_bias[image] + c, grad_offset * keys.load(r, c, count));
      });
    }
    multiply(left<W>(scratch, sums.projected), weight, sums.unit_keys, {.accumulate = true});
    copy(Matrix<A>(sums.unit_keys), matrix<T>(p.grad_keys, L, C, image));
    copy(Matrix<A>(sums.values), matrix<T>(p.grad_values, L, p.value_channels, image));
    copy(Matrix<A>(sums.projected), grad_projected.some_rows(image * L, L));
  };
  ByImage(context, shared, p.grouping, 2 * cycles_per_question(p))
      .template reduce<A>(
          Sums<A>::size(p), [&](const Run& run, A* sums) { add_run<T>(p, run, Sums<A>(p, sums)); },
          finish);

  sum_rows(grad_bias, static_cast<T*>(p.grad_bias));
  large_product<W>(context, transposed(matrix<T>(p.keys, images * L, C)), as_is(grad_projected),
                   matrix<T>(p.grad_weight, C, C));
}

}  // namespace

constinit const Kernel<CrossModal> cross_modal_attention = {RSVQA_BY_DTYPE(forward),
                                                            RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
