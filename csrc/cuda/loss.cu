// Both weighted losses on one skeleton: each row's loss, its self-paced weight and the weighted
// mean in one pass over the logits. A small batch takes one launch in each direction.
//
// Floor: forward reads the logits (and soft targets) once; backward reads them and writes as much.
#include "common/scalar.h"
#include "cuda/ops.cuh"
#include "cuda/reduce.cuh"

namespace rsvqa::cuda {
namespace {

// Rows of an odd length, such as 3,129, start anywhere. Vectors are therefore counted from the
// 16-byte boundary before the row, and the first may start at a negative column.
template <class T>
struct Row {
  using A = Sum<T>;
  static constexpr int width = kWidth<T>;
  using Values = Vector<A, width>;

  const Loss& p;
  const int64_t number, offset = number * p.columns;

  // At most this many for any row.
  static __host__ __device__ int64_t vectors(const Loss& p) {
    return ceil_div(p.columns + (p.columns % width ? width - 1 : 0), width);
  }
  RSVQA_DEVICE int64_t column(int64_t vector) const { return vector * width - offset % width; }

  RSVQA_DEVICE Values logits(int64_t column) const {
    return load_sums<width>(as<T>(p.logits) + offset, column, p.columns);
  }
  RSVQA_DEVICE Values targets(int64_t column) const {
    return p.target_is_sum ? load<width>(as<A>(p.soft_target) + offset, column, p.columns)
                           : load_sums<width>(as<T>(p.soft_target) + offset, column, p.columns);
  }
};

// Each criterion's loss() is shared by a run of lanes, of which the first gets the result. A run
// past the last row is given no columns.
template <class T>
struct CrossEntropy {
  using A = Sum<T>;

  static RSVQA_DEVICE A loss(const Row<T>& row, int64_t columns, int lane, int lanes) {
    RunningSoftmax<A> softmax;
    for (int64_t at = row.column(lane); columns && at < columns; at += lanes * row.width) {
      auto logits = row.logits(at);
      const Inside<Row<T>::width> inside(at, columns);
      for (int i = 0; i < row.width; ++i) logits[i] = inside(i) ? logits[i] : -INFINITY;
      softmax.absorb(logits, 1);
    }
    softmax.raise(lane_max(softmax.max, lanes));
    softmax.sum = lane_sum(softmax.sum, lanes);
    if (lane != 0 || !columns) return 0;

    as<A>(row.p.logsumexp)[row.number] = softmax.logsumexp();
    const int64_t target = row.p.classes[row.number];
    if (!within(target, columns)) return NAN;
    return (softmax.max - A(as<T>(row.p.logits)[row.offset + target])) + log(softmax.sum);
  }

  static RSVQA_DEVICE auto gradient(const Row<T>& row, int64_t column) {
    const int64_t target = row.p.classes[row.number];
    const A logsumexp = within(target, row.p.columns) ? as<A>(row.p.logsumexp)[row.number] : NAN;
    auto grad = row.logits(column);
    for (int i = 0; i < row.width; ++i) grad[i] = exp(grad[i] - logsumexp) - (column + i == target);
    return grad;
  }
};

template <class T>
struct BinaryCrossEntropy {
  using A = Sum<T>;

  static RSVQA_DEVICE A loss(const Row<T>& row, int64_t columns, int lane, int lanes) {
    A sum = 0;
    for (int64_t at = row.column(lane); columns && at < columns; at += lanes * row.width) {
      const auto logits = row.logits(at), targets = row.targets(at);
      const Inside<Row<T>::width> inside(at, columns);
      for (int i = 0; i < row.width; ++i) {
        const A x = logits[i], term = (fmax(x, A(0)) - x * targets[i]) + log1p(exp(-fabs(x)));
        sum += inside(i) ? term : 0;
      }
    }
    return lane_sum(sum, lanes);
  }

  static RSVQA_DEVICE auto gradient(const Row<T>& row, int64_t column) {
    auto grad = row.logits(column);
    const auto targets = row.targets(column);
    for (int i = 0; i < row.width; ++i) grad[i] = 1 / (1 + exp(-grad[i])) - targets[i];
    return grad;
  }
};

// A block takes one slice of the rows.
template <class T, class Criterion>
RSVQA_KERNEL weigh_losses(const __grid_constant__ Loss p, Sliced<Sum<T>> mean, int lanes) {
  using A = Sum<T>;
  const A age = p.age_tensor ? *as<A>(p.age_tensor) : A(p.age);
  const int lane = threadIdx.x % lanes;
  const Range rows = Range{0, p.rows}.slice(blockIdx.x, mean.slices);

  Vector<A, 1> sum{};
  for (int64_t first = rows.begin; first < rows.end; first += kThreads / lanes) {
    const Row<T> row{p, first + threadIdx.x / lanes};
    const bool live = row.number < rows.end;
    const A loss = Criterion::loss(row, live ? p.columns : 0, lane, lanes);
    if (!live || lane != 0) continue;
    const A weight = (p.weight ? as<A>(p.weight)[row.number] : 1) * self_paced_weight(loss, age);
    as<A>(p.losses)[row.number] = loss;
    as<A>(p.weights)[row.number] = weight;
    sum[0] += weight * loss;
  }
  sum = shared<BlockSum<A, 1>>()(sum);
  mean.write(blockIdx.x, 0, threadIdx.x, 1, Vector<A, 1>{sum[0] / p.rows});
}

// A thread makes one vector.
template <class T, class Criterion>
RSVQA_KERNEL logits_backward(const __grid_constant__ Loss p) {
  using A = Sum<T>;
  Coordinates at{thread_number()};
  const int64_t vector = at.next(Row<T>::vectors(p));
  const Row<T> row{p, at.rest};
  if (row.number >= p.rows) return;
  const A factor = *as<A>(p.grad_loss) / p.rows * as<A>(p.weights)[row.number];
  const int64_t column = row.column(vector);
  store(as<T>(p.grad_logits) + row.offset, column, p.columns,
        scaled(Criterion::gradient(row, column), factor));
}

}  // namespace

void loss_forward(const Loss& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t vectors = Row<T>::vectors(p);
    const int lanes = lanes_for(vectors / 4);
    // No more blocks than have a row for each run of lanes and eight vectors for each thread.
    const int64_t blocks =
        smaller(blocks_for(p.rows * lanes), ceil_div(p.rows * vectors, 8 * kThreads));
    const Sliced<Sum<T>> mean(context, p.loss, 1, smaller(blocks, 1024));
    const auto kernel =
        p.classes ? weigh_losses<T, CrossEntropy<T>> : weigh_losses<T, BinaryCrossEntropy<T>>;
    launch<BlockSum<Sum<T>, 1>>(context, kernel, mean.slices, p, mean, lanes);
    add_up(context, mean);
  });
}

void loss_backward(const Loss& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel =
        p.classes ? logits_backward<T, CrossEntropy<T>> : logits_backward<T, BinaryCrossEntropy<T>>;
    launch(context, kernel, blocks_for(p.rows * Row<T>::vectors(p)), p);
  });
}

}  // namespace rsvqa::cuda
