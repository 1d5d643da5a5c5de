// Both losses with their self-paced weights (Yuan et al. 2022, eq. 10). Forward reads the logits
// once and stores no softmax; backward reads them once more and writes the gradient.
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/softmax.h"

namespace rsvqa::RSVQA_ISA {
namespace {

template <class T, class A = Sum<T>>
struct CrossEntropy {
  const Loss& p;

  A loss(int64_t row, const T* logits) const {
    const A most = row_max(logits, p.columns);
    const A log_sum = logarithm(exponentiate(logits, p.columns, most, [](int64_t, Vec<A>) {}));
    static_cast<A*>(p.logsumexp)[row] = most + log_sum;
    return most - load(logits + p.classes[row], Single{}) + log_sum;
  }

  // The gradient of the row's loss, as a function of (logits, column, count).
  auto slopes(int64_t row) const {
    const A shift = static_cast<const A*>(p.logsumexp)[row];
    return [shift, target = p.classes[row]](Vec<A> x, int64_t i, auto) RSVQA_LAMBDA {
      const Vec<A> probabilities = exponential(x - shift);
      const auto is_target = lane_numbers<Integer<A>, kLanes<A>>() == Integer<A>(target - i);
      return is_target ? probabilities - 1 : probabilities;
    };
  }
};

template <class T, class Target, class A = Sum<T>>
struct BinaryCrossEntropy {
  const Loss& p;

  A loss(int64_t row, const T* logits) const {
    const Target* targets = matrix<Target>(p.soft_target, p.rows, p.columns)[row];
    Vec<A> total = {};
    each_vector<A>(p.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
      const Vec<A> x = load(logits + i, count);
      const Vec<A> linear = relu(x) - x * load(targets + i, count);
      total += first_lanes(linear + log_one_plus(exponential(-larger(x, -x))), count);
    });
    return sum_lanes(total);
  }

  auto slopes(int64_t row) const {
    const Target* targets = matrix<Target>(p.soft_target, p.rows, p.columns)[row];
    return [targets](Vec<A> x, int64_t i, auto count)
               RSVQA_LAMBDA { return sigmoid(x) - load(targets + i, count); };
  }
};

// Calls body(the kind of loss, row) for every row.
template <class T, class Body>
void each_row(const Loss& p, Context& context, Body body) {
  parallel(context, Shares(context, p.rows, 40 + p.columns),
           [&](int64_t, int64_t first, int64_t end) {
             const auto rows = [&](const auto kind) {
               for (int64_t row = first; row < end; ++row) body(kind, row);
             };
             if (p.classes) return rows(CrossEntropy<T>{p});
             if (p.target_is_sum) return rows(BinaryCrossEntropy<T, Sum<T>>{p});
             rows(BinaryCrossEntropy<T, T>{p});
           });
}

template <class T>
void forward(const Loss& p, Context& context) {
  using A = Sum<T>;
  A *losses = static_cast<A*>(p.losses), *weights = static_cast<A*>(p.weights);
  each_row<T>(p, context, [&](const auto& kind, int64_t row) RSVQA_LAMBDA {
    losses[row] = kind.loss(row, matrix<T>(p.logits, p.rows, p.columns)[row]);
  });

  const A age = p.age_tensor ? *static_cast<const A*>(p.age_tensor) : A(p.age);
  double total = 0;
  for (int64_t row = 0; row < p.rows; ++row) {
    const A given = p.weight ? static_cast<const A*>(p.weight)[row] : A(1);
    weights[row] = given * self_paced_weight(losses[row], age);
    total += weights[row] * losses[row];
  }
  *static_cast<A*>(p.loss) = A(total / p.rows);
}

template <class T>
void backward(const Loss& p, Context& context) {
  using A = Sum<T>;
  const A scale = *static_cast<const A*>(p.grad_loss) / p.rows;
  each_row<T>(p, context, [&](const auto& kind, int64_t row) RSVQA_LAMBDA {
    const A factor = scale * static_cast<const A*>(p.weights)[row];
    const T* logits = matrix<T>(p.logits, p.rows, p.columns)[row];
    T* result = matrix<T>(p.grad_logits, p.rows, p.columns)[row];
    const auto slopes = kind.slopes(row);
    each_vector<A>(p.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
      store(result + i, factor * slopes(load(logits + i, count), i, count), count);
    });
  });
}

}  // namespace

constinit const Kernel<Loss> weighted_loss = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
