// A linear layer on the shared tile product. Under autocast the float32 weights are rounded as they
// are packed and their gradient is written as float32, which saves a cast of each.
#include "cpu/kernels.h"
#include "cpu/large_product.h"

namespace rsvqa::RSVQA_ISA {
namespace {

template <class T>
void forward(const Linear& p, Context& context) {
  using A = Sum<T>;
  large_product<Word<T>>(context, as_is(matrix<T>(p.input, p.rows, p.inputs)),
                         transposed(matrix<A>(p.weight, p.outputs, p.inputs)),
                         matrix<T>(p.output, p.rows, p.outputs), static_cast<const A*>(p.bias));
}

template <class T>
void backward(const Linear& p, Context& context) {
  using A = Sum<T>;
  const Matrix<T> grad = matrix<T>(p.grad_output, p.rows, p.outputs);
  if (p.grad_input) {
    large_product<Word<T>>(context, as_is(grad), as_is(matrix<A>(p.weight, p.outputs, p.inputs)),
                           matrix<T>(p.grad_input, p.rows, p.inputs));
  }
  large_product<Word<T>>(context, transposed(grad), as_is(matrix<T>(p.input, p.rows, p.inputs)),
                         matrix<A>(p.grad_weight, p.outputs, p.inputs));

  const Shares shares(context, p.rows, p.outputs / 4);
  Scratch shared;
  const Tile<A> grad_biases(shared, shares.tasks, p.outputs);
  parallel(context, shares, [&](int64_t task, int64_t first, int64_t end) {
    sum_rows(grad.some_rows(first, end - first), grad_biases[task]);
  });
  sum_rows(grad_biases, static_cast<A*>(p.grad_bias));
}

}  // namespace

constinit const Kernel<Linear> linear = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
