// The two L2 normalisations under `mixed`, forward and backward, each for keys and guide at once.
// Floor: one read of the keys and the guide; backward also reads the shares and writes as much.
#include "common/scalar.h"
#include "cuda/mixed.cuh"

namespace rsvqa::cuda {
namespace {

// A row of the keys or of the guide, shared by a run of lanes. Past the last it has no channels.
template <class T>
struct Row {
  int lane, step;
  int64_t number, question, channels;  // `question` is negative among the keys
  int64_t offset;
  const T* data;

  RSVQA_DEVICE Row(const Mixed<T>& mixed, int lanes) : step(lanes * kWidth<T>) {
    Coordinates at{thread_number()};
    lane = at.next(lanes), number = at.rest, question = number - mixed.key_rows();
    channels = number < mixed.rows() ? mixed.channels : 0;
    offset = (question < 0 ? number : question) * channels;
    data = (question < 0 ? mixed.keys : mixed.guide) + offset;
  }

  template <class U>
  RSVQA_DEVICE auto read(const U* row, int64_t column) const {
    return load_sums<kWidth<T>>(row, column, channels);
  }
};

template <class T>
RSVQA_KERNEL measure_rows(Mixed<T> mixed, const T* bias, Sum<T>* offsets, int lanes) {
  const Row<T> row(mixed, lanes);
  const bool has_offset = bias && row.question < 0;
  Vector<Sum<T>, 2> sums{};
  for (int64_t column = row.lane * kWidth<T>; column < row.channels; column += row.step) {
    const auto values = row.read(row.data, column);
    sums[0] += dot(values, values);
    if (has_offset) sums[1] += dot(values, row.read(bias, column));
  }
  sums = lane_sum(sums, lanes);
  if (row.lane != 0 || row.channels == 0) return;
  const bool valid = row.question < 0 || image_of(mixed.grouping, row.question) >= 0;
  mixed.factors[row.number] = valid ? inverse_norm(sums[0]) : NAN;
  if (has_offset) offsets[row.number] = sums[1];
}

// grad = factor * (g - unit * (unit . g)), where g is the gradient of unit = factor * row.
template <class T>
RSVQA_KERNEL normalize_backward(Mixed<T> mixed, Shares<Sum<T>> unit_keys, Shares<Sum<T>> unit_guide,
                                const Sum<T>* direct, T* grad_keys, T* grad_guide, int lanes) {
  using A = Sum<T>;
  const Row<T> row(mixed, lanes);
  const bool is_key = row.question < 0;
  const A factor = row.channels ? mixed.factors[row.number] : 0;
  const Shares<A> shares = is_key ? unit_keys : unit_guide;
  const int64_t size = (is_key ? mixed.key_rows() : mixed.grouping.questions) * mixed.channels;
  const auto grad_unit = [&](int64_t column) {
    Vector<A, kWidth<T>> sum{};
    // A question whose image is out of range has no shares.
    for (int64_t slice = 0; slice < shares.slices && !isnan(factor); ++slice) {
      add_scaled(sum, A(1), row.read(shares.data + slice * size + row.offset, column));
    }
    return sum;
  };

  A along = 0;
  for (int64_t column = row.lane * kWidth<T>; column < row.channels; column += row.step) {
    along += dot(scaled(row.read(row.data, column), factor), grad_unit(column));
  }
  along = lane_sum(along, lanes);
  for (int64_t column = row.lane * kWidth<T>; column < row.channels; column += row.step) {
    auto grad = grad_unit(column);
    add_scaled(grad, -along, scaled(row.read(row.data, column), factor));
    grad = scaled(grad, factor);
    if (direct && is_key) add_scaled(grad, A(1), row.read(direct + row.offset, column));
    store((is_key ? grad_keys : grad_guide) + row.offset, column, row.channels, grad);
  }
}

}  // namespace

template <class T>
void Mixed<T>::measure(Context& context, const T* bias, A* offsets) {
  const int lanes = lanes_for(ceil_div(channels, kWidth<T>));
  factors = scratch<A>(context, rows());
  launch(context, measure_rows<T>, blocks_for(rows() * lanes), *this, bias, offsets, lanes);
}

template <class T>
void Mixed<T>::backward(Context& context, Shares<A> unit_keys, Shares<A> unit_guide,
                        const A* direct, T* grad_keys, T* grad_guide) const {
  const int lanes = lanes_for(ceil_div(channels, kWidth<T>));
  launch(context, normalize_backward<T>, blocks_for(rows() * lanes), *this, unit_keys, unit_guide,
         direct, grad_keys, grad_guide, lanes);
}

template struct Mixed<float>;
template struct Mixed<double>;
template struct Mixed<__half>;
template struct Mixed<__nv_bfloat16>;

}  // namespace rsvqa::cuda
