// Dropout, the residual sum and layer normalisation in one pass over memory. Neither the mask nor
// the sum is stored: backward forms both again.
#include "cpu/kernels.h"
#include "cpu/maths.h"
#include "cpu/parallel.h"

namespace rsvqa::RSVQA_ISA {
namespace {

// Calls take(column, residual + dropout(input), dropout's factors, count) along a row.
template <class T, class Take, class A = Sum<T>>
RSVQA_INLINE void each_sum(const ResidualNorm& p, const Dropout<A> dropout, int64_t row,
                           Take take) {
  const T* input = matrix<T>(p.input, p.rows, p.columns)[row];
  const T* residual = matrix<T>(p.residual, p.rows, p.columns)[row];
  const DropoutRow mask = dropout.row(row);
  const bool drops = p.seed;
  each_vector<A>(p.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
    const Vec<A> factors = drops ? dropout_factors(dropout, mask, i) : splat(A(1));
    take(i, load(residual + i, count) + load(input + i, count) * factors, factors, count);
  });
}

template <class T>
void forward(const ResidualNorm& p, Context& context) {
  using A = Sum<T>;
  const int64_t columns = p.columns;
  const A *weight = static_cast<const A*>(p.weight), *bias = static_cast<const A*>(p.bias);
  const Dropout<A> dropout(p.seed, p.dropout_p);
  parallel(context, Shares(context, p.rows, 50 + columns),
           [&](int64_t, int64_t first, int64_t end) {
             Scratch scratch;
             A* sums = Tile<A>(scratch, 1, columns).data;
             for (int64_t row = first; row < end; ++row) {
               Total<A> total, squares;
               each_sum<T>(p, dropout, row, [&](int64_t i, Vec<A> sum, Vec<A>, auto) RSVQA_LAMBDA {
                 store(sums + i, sum);
                 total += sum;
               });
               const A mean = total.value() / columns;
               each_vector<A>(columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
                 const Vec<A> centred = first_lanes(load(sums + i) - mean, count);
                 squares += centred * centred;
               });
               const A inverse = 1 / square_root(squares.value() / columns + A(p.eps));
               A* moments = matrix<A>(p.moments, p.rows, 2)[row];
               moments[0] = mean, moments[1] = inverse;

               T* output = matrix<T>(p.output, p.rows, columns)[row];
               each_vector<A>(columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
                 const Vec<A> normed = (load(sums + i) - mean) * inverse;
                 store(output + i, normed * load(weight + i, count) + load(bias + i, count), count);
               });
             }
           });
}

template <class T>
void backward(const ResidualNorm& p, Context& context) {
  using A = Sum<T>;
  const int64_t columns = p.columns;
  const A* weight = static_cast<const A*>(p.weight);
  const Dropout<A> dropout(p.seed, p.dropout_p);
  const Shares shares(context, p.rows, 50 + 2 * columns);
  Scratch shared;
  const Tile<A> grad_weights = Tile<A>(shared, shares.tasks, columns).zeroed();
  const Tile<A> grad_biases = Tile<A>(shared, shares.tasks, columns).zeroed();

  parallel(context, shares, [&](int64_t task, int64_t first, int64_t end) {
    Scratch scratch;
    const Tile<A> kept = Tile<A>(scratch, 5, columns).zeroed();
    A *normed = kept[0], *slopes = kept[1], *factors = kept[2];
    A *grad_weight = kept[3], *grad_bias = kept[4];
    for (int64_t row = first; row < end; ++row) {
      const A* moments = matrix<A>(p.moments, p.rows, 2)[row];
      const A mean = moments[0], inverse = moments[1];
      const T* grads = matrix<T>(p.grad_output, p.rows, columns)[row];
      Total<A> total, along;
      each_sum<T>(p, dropout, row,
                  [&](int64_t i, Vec<A> sum, Vec<A> factor, auto count) RSVQA_LAMBDA {
                    const Vec<A> unit = (sum - mean) * inverse, grad = load(grads + i, count);
                    const Vec<A> slope = grad * load(weight + i, count);
                    store(normed + i, unit), store(slopes + i, slope), store(factors + i, factor);
                    add_to(grad_weight + i, grad * unit), add_to(grad_bias + i, grad);
                    total += slope, along += slope * unit;
                  });

      const A mean_slope = total.value() / columns, mean_along = along.value() / columns;
      T* grad_input = matrix<T>(p.grad_input, p.rows, columns)[row];
      T* grad_residual = matrix<T>(p.grad_residual, p.rows, columns)[row];
      each_vector<A>(columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
        const Vec<A> grad =
            (load(slopes + i) - mean_slope - load(normed + i) * mean_along) * inverse;
        store(grad_residual + i, grad, count);
        store(grad_input + i, grad * load(factors + i), count);
      });
    }
    copy(kept.some_rows(3, 1), grad_weights.some_rows(task, 1));
    copy(kept.some_rows(4, 1), grad_biases.some_rows(task, 1));
  });
  sum_rows(grad_weights, static_cast<A*>(p.grad_weight));
  sum_rows(grad_biases, static_cast<A*>(p.grad_bias));
}

}  // namespace

constinit const Kernel<ResidualNorm> residual_layer_norm = {RSVQA_BY_DTYPE(forward),
                                                            RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
