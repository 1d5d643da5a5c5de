// mixed = relu(normalize(keys)[index] + normalize(guide)[:, None]), which the cross-modal attention
// and the locator read. It is formed in registers wherever it is needed, and never stored.
#pragma once

#include "cuda/groups.cuh"

namespace rsvqa::cuda {

// Passes NaN, as torch does.
template <class A, int N>
RSVQA_DEVICE Vector<A, N> relu(Vector<A, N> vector) {
  for (int i = 0; i < N; ++i) vector[i] = vector[i] < 0 ? 0 : vector[i];
  return vector;
}

template <class A, int N>
RSVQA_DEVICE Vector<A, N> relu_backward(Vector<A, N> grad, const Vector<A, N>& mixed) {
  for (int i = 0; i < N; ++i) grad[i] = mixed[i] <= 0 ? 0 : grad[i];
  return grad;
}

// One question's (locations, channels), as an operand of a Product.
template <class T>
struct MixedRows {
  const T *keys, *guide;
  const Sum<T>* key_factors;
  Sum<T> guide_factor;
  int64_t locations, channels;

  template <int N>
  RSVQA_DEVICE Vector<Sum<T>, N> sums(int64_t row, int64_t column, int64_t end) const {
    if (row >= locations) return {};
    const auto key = load<N>(keys + row * channels, column, end);
    auto sum = scaled(load_sums<N>(guide, column, end), guide_factor);
    add_scaled(sum, key_factors[row], convert<Sum<T>>(key));
    return relu(sum);
  }

  RSVQA_DEVICE Vector<T> read(int64_t row, int64_t column) const {
    return convert<T>(sums<kWidth<T>>(row, column, channels));
  }
};

// The gradient of normalised rows, as `slices` shares that are yet to be added up.
template <class A>
struct Shares {
  A* data;  // (slices, rows, channels)
  int64_t slices;
};

template <class T>
struct Mixed {
  using A = Sum<T>;
  Grouping grouping;
  int64_t locations, channels;
  const T *keys, *guide;
  // What normalises each row of the keys, and then each of the guide. A question whose image is out
  // of range has NaN here, from which all its results follow.
  A* factors = nullptr;

  __host__ __device__ int64_t key_rows() const { return grouping.images * locations; }
  __host__ __device__ int64_t rows() const { return key_rows() + grouping.questions; }

  RSVQA_DEVICE MixedRows<T> of(int64_t question, int64_t image) const {
    return {keys + image * locations * channels,
            guide + question * channels,
            factors + image * locations,
            factors[key_rows() + question],
            locations,
            channels};
  }

  // Fills `factors`. Given a bias, the same pass over the keys writes offsets = keys @ bias.
  void measure(Context& context, const T* bias = nullptr, A* offsets = nullptr);

  // Goes back through both normalisations. `direct`, if given, is added to the keys' gradient.
  void backward(Context& context, Shares<A> unit_keys, Shares<A> unit_guide, const A* direct,
                T* grad_keys, T* grad_guide) const;
};

}  // namespace rsvqa::cuda
