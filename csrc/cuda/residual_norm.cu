// Dropout, the residual sum and layer normalisation in one launch. A row of up to 512 columns stays
// in the registers of one run of lanes; a longer one is read again from cache. Backward forms the
// sum and the mask again, and adds up the weight's and bias's gradients in the same pass.
//
// Floor: forward reads two arrays and writes one; backward reads three and writes two.
#include "cuda/dropout.cuh"
#include "cuda/ops.cuh"
#include "cuda/reduce.cuh"

namespace rsvqa::cuda {
namespace {

// Elements of a row that one thread holds.
template <class T>
constexpr int kHeld = 4 * kWidth<Sum<T>>;

template <class T>
struct Problem : ResidualNorm {
  DeviceDropout<Sum<T>> dropout{seed, dropout_p};
  int lanes = lanes_for(ceil_div(columns, kHeld<T>));
  int rows_per_block = kThreads / lanes, chunk_columns = lanes * kHeld<T>;
  int64_t chunks = ceil_div(columns, chunk_columns);
};

// One thread's part of one chunk of a row: vectors that alternate with those of the other lanes.
// A row past the last has no columns.
template <class T>
struct Part {
  using A = Sum<T>;
  using Values = Vector<A, kHeld<T>>;
  static constexpr int width = kWidth<T>;

  const Problem<T>& p;
  const int64_t row, chunk;
  const int64_t columns = row < p.rows ? p.columns : 0;

  RSVQA_DEVICE int in_chunk(int i) const {
    return (i / width * p.lanes + (threadIdx.x & (p.lanes - 1))) * width + i % width;
  }
  RSVQA_DEVICE int64_t column(int i) const { return chunk * p.chunk_columns + in_chunk(i); }

  template <class U>
  RSVQA_DEVICE Values read_row(const U* from) const {
    Vector<U, kHeld<T>> values;  // converted only once all loads are on their way
#pragma unroll
    for (int i = 0; i < kHeld<T>; i += width) {
      const auto vector = load<width>(from, column(i), columns);
      for (int j = 0; j < width; ++j) values[i + j] = vector[j];
    }
    return convert<A>(values);
  }
  RSVQA_DEVICE Values read(const void* from) const { return read_row(as<T>(from) + row * columns); }

  RSVQA_DEVICE void write(void* to, const Values& values) const {
#pragma unroll
    for (int i = 0; i < kHeld<T>; i += width) {
      Vector<A, width> vector;
      for (int j = 0; j < width; ++j) vector[j] = values[i + j];
      store(as<T>(to) + row * columns, column(i), columns, vector);
    }
  }

  RSVQA_DEVICE Values dropped(Values values) const {
    if (!p.seed) return values;
    const auto dropout = p.dropout.row(row);
#pragma unroll
    for (int i = 0; i < kHeld<T>; ++i) values[i] *= dropout(column(i));
    return values;
  }

  RSVQA_DEVICE Values sum() const {
    Values sum = read(p.residual);
    add_scaled(sum, A(1), dropped(read(p.input)));
    return sum;
  }

  // Zero outside the row.
  RSVQA_DEVICE Values centred(Values values, A mean) const {
#pragma unroll
    for (int i = 0; i < kHeld<T>; ++i) values[i] = column(i) < columns ? values[i] - mean : 0;
    return values;
  }
};

template <class T>
RSVQA_KERNEL normalize_rows(const __grid_constant__ Problem<T> p) {
  using A = Sum<T>;
  enum Pass { kMean, kVariance, kOutput };
  const int64_t row = thread_number() / p.lanes;
  typename Part<T>::Values held;
  A mean = 0, factor = 0;
#pragma unroll 1
  for (int pass = kMean; pass <= kOutput; ++pass) {
    A sum = 0;
    for (int64_t chunk = 0; chunk < p.chunks; ++chunk) {
      const Part<T> part{p, row, chunk};
      if (pass == kMean || p.chunks > 1) held = part.sum();
      auto values = part.centred(held, mean);
      if (pass == kOutput) {
        const auto weight = part.read_row(as<A>(p.weight)), bias = part.read_row(as<A>(p.bias));
        for (int i = 0; i < kHeld<T>; ++i) values[i] = values[i] * factor * weight[i] + bias[i];
        part.write(p.output, values);
      } else {
        sum += pass == kMean ? total(values) : dot(values, values);
      }
    }
    if (pass == kMean) mean = lane_sum(sum, p.lanes) / p.columns;
    if (pass == kVariance) factor = 1 / sqrt(lane_sum(sum, p.lanes) / p.columns + A(p.eps));
  }
  if (row < p.rows && threadIdx.x % p.lanes == 0) {
    store(as<A>(p.moments) + 2 * row, 0, 2, Vector<A, 2>{mean, factor});
  }
}

// What backward needs of a part.
template <class T>
struct Terms {
  using A = Sum<T>;
  Vector<A, 2> moments;
  typename Part<T>::Values normed, grad;

  RSVQA_DEVICE explicit Terms(const Part<T>& part)
      : moments(load<2>(as<A>(part.p.moments) + 2 * part.row, 0, part.columns ? 2 : 0)),
        normed(scaled(part.centred(part.sum(), moments[0]), moments[1])),
        grad(part.read(part.p.grad_output)) {}

  // Turns `grad` into the gradient of `normed`, and returns its two sums over the part.
  RSVQA_DEVICE Vector<A, 2> through_weight(const Part<T>& part) {
    const auto weight = part.read_row(as<A>(part.p.weight));
    for (int i = 0; i < kHeld<T>; ++i) grad[i] *= weight[i];
    return {total(grad), dot(grad, normed)};
  }
};

// Only for rows of several chunks, which no block of the next kernel sees whole.
template <class T>
RSVQA_KERNEL sum_long_rows(const __grid_constant__ Problem<T> p, Vector<Sum<T>, 2>* row_sums) {
  const int64_t row = thread_number() / p.lanes;
  Vector<Sum<T>, 2> sums{};
  for (int64_t chunk = 0; chunk < p.chunks; ++chunk) {
    const Part<T> part{p, row, chunk};
    add_scaled(sums, Sum<T>(1), Terms<T>(part).through_weight(part));
  }
  sums = lane_sum(sums, p.lanes);
  if (row < p.rows && threadIdx.x % p.lanes == 0) row_sums[row] = sums;
}

// Each thread's running sums for the weight and the bias, which would not fit in its registers.
template <class T>
struct ColumnSums {
  Sum<T> weight[kHeld<T>][kThreads + 1], bias[kHeld<T>][kThreads + 1];
};

// A block takes one chunk of a slice of the rows.
template <class T>
RSVQA_KERNEL normalize_rows_backward(const __grid_constant__ Problem<T> p,
                                     const Vector<Sum<T>, 2>* row_sums, Sliced<Sum<T>> grad_weight,
                                     Sliced<Sum<T>> grad_bias) {
  using A = Sum<T>;
  auto& running = shared<ColumnSums<T>>();
  Coordinates block{blockIdx.x};
  const int64_t chunk = block.next(p.chunks), slice = block.rest;
  const unsigned t = threadIdx.x;
  for (int i = 0; i < kHeld<T>; ++i) running.weight[i][t] = running.bias[i][t] = 0;

  const int64_t stride = grad_weight.slices * p.rows_per_block;
  for (int64_t first = slice * p.rows_per_block; first < p.rows; first += stride) {
    const Part<T> part{p, first + t / p.lanes, chunk};
    Terms<T> terms(part);
    auto& grad = terms.grad;
    for (int i = 0; i < kHeld<T>; ++i) {
      running.weight[i][t] += grad[i] * terms.normed[i];
      running.bias[i][t] += grad[i];
    }
    auto sums = lane_sum(terms.through_weight(part), p.lanes);
    if (row_sums && part.columns) sums = row_sums[part.row];
    sums = scaled(sums, A(1) / p.columns);
    for (int i = 0; i < kHeld<T>; ++i) {
      grad[i] = (grad[i] - sums[0] - terms.normed[i] * sums[1]) * terms.moments[1];
    }
    part.write(p.grad_residual, grad);
    part.write(p.grad_input, part.dropped(grad));
  }

  __syncthreads();
  // Thread t keeps its lane, and takes some of that lane's elements through all runs of lanes.
  const Part<T> part{p, 0, chunk};
  for (int i = t / p.lanes; i < kHeld<T>; i += p.rows_per_block) {
    Vector<A, 1> weight{}, bias{};
    for (int other = t % p.lanes; other < kThreads; other += p.lanes) {
      weight[0] += running.weight[i][other], bias[0] += running.bias[i][other];
    }
    grad_weight.write(slice, 0, part.column(i), p.columns, weight);
    grad_bias.write(slice, 0, part.column(i), p.columns, bias);
  }
}

}  // namespace

void residual_norm_forward(const ResidualNorm& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    using T = decltype(element);
    const Problem<T> p{parameters};
    launch(context, normalize_rows<T>, ceil_div(p.rows, p.rows_per_block), p);
  });
}

void residual_norm_backward(const ResidualNorm& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    using T = decltype(element);
    using A = Sum<T>;
    const Problem<T> p{parameters};
    const int64_t row_blocks = ceil_div(p.rows, p.rows_per_block);
    Vector<A, 2>* row_sums = nullptr;
    if (p.chunks > 1) {
      row_sums = scratch<Vector<A, 2>>(context, p.rows);
      launch(context, sum_long_rows<T>, row_blocks, p, row_sums);
    }
    const int64_t slices = slices_to_fill(p.chunks, ceil_div(row_blocks, 2));
    const Sliced<A> grad_weight(context, p.grad_weight, p.columns, slices);
    const Sliced<A> grad_bias(context, p.grad_bias, p.columns, slices);
    launch<ColumnSums<T>>(context, normalize_rows_backward<T>, slices * p.chunks, p, row_sums,
                          grad_weight, grad_bias);
    add_up(context, grad_weight, grad_bias);
  });
}

}  // namespace rsvqa::cuda
