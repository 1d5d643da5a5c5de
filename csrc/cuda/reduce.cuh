// Sums over lanes, blocks and grids. The order of every sum follows from the shapes alone, never
// from the card or from timing, so results are reproducible to the bit.
#pragma once

#include <float.h>

#include "cuda/vector.cuh"

namespace rsvqa::cuda {

constexpr unsigned kAllLanes = ~0u;

// How many neighbouring lanes share `items` pieces of work: a power of two, at most a warp.
constexpr int lanes_for(int64_t items) {
  int lanes = 1;
  while (lanes < 32 && lanes < items) lanes *= 2;
  return lanes;
}

// Over each run of `lanes` lanes. The whole warp must take part, and every lane gets its result.
template <class A>
RSVQA_DEVICE A lane_sum(A value, int lanes = 32) {
  for (int step = 1; step < lanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <class A, int N>
RSVQA_DEVICE Vector<A, N> lane_sum(Vector<A, N> values, int lanes = 32) {
  for (int step = 1; step < lanes; step *= 2) {
    for (int i = 0; i < N; ++i) values[i] += __shfl_xor_sync(kAllLanes, values[i], step);
  }
  return values;
}

template <class A>
RSVQA_DEVICE A lane_max(A value, int lanes) {
  for (int step = 1; step < lanes; step *= 2) {
    value = fmax(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// Shared memory for one sum over a block.
template <class A, int N>
struct BlockSum {
  Vector<A, N> of_warp[kWarps];

  // Thread t < N gets element t of the sum, and the others 0.
  RSVQA_DEVICE Vector<A, 1> operator()(Vector<A, N> mine) {
    mine = lane_sum(mine);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = mine;
    __syncthreads();
    A sum = 0;
    if (threadIdx.x < N) {
      for (auto& warp : of_warp) sum += warp[threadIdx.x];
    }
    return {sum};
  }
};

// A running logsumexp. Starting from the lowest finite number keeps exp(-inf - max) at 0.
template <class A>
struct RunningSoftmax {
  A max = A(sizeof(A) == 8 ? -DBL_MAX : -FLT_MAX), sum = 0;

  // Raises `max` to `at_least`, and returns the factor by which the earlier terms shrink.
  RSVQA_DEVICE A raise(A at_least) {
    const A raised = fmax(max, at_least), factor = exp(max - raised);
    max = raised, sum *= factor;
    return factor;
  }

  // Takes in scores that lie on `lanes` lanes, and turns each into exp(score - max).
  template <int N>
  RSVQA_DEVICE A absorb(Vector<A, N>& scores, int lanes) {
    A largest = scores[0], added = 0;
    for (int i = 1; i < N; ++i) largest = fmax(largest, scores[i]);
    const A factor = raise(lane_max(largest, lanes));
    for (int i = 0; i < N; ++i) added += scores[i] = exp(scores[i] - max);
    sum += lane_sum(added, lanes);
    return factor;
  }

  RSVQA_DEVICE A logsumexp() const { return max + log(sum); }
};

struct Range {
  int64_t begin, end;

  // One of `slices` nearly equal parts.
  RSVQA_DEVICE Range slice(int64_t number, int64_t slices) const {
    const int64_t size = end - begin;
    return {begin + size * number / slices, begin + size * (number + 1) / slices};
  }
};

// Into how many slices to cut a long sum that only `blocks` blocks would work on: enough for two
// blocks on each of an H100's 132 SMs.
constexpr int64_t slices_to_fill(int64_t blocks, int64_t at_most) {
  return smaller(ceil_div(2 * 132, blocks), at_most);
}

// A result whose sum is cut into slices. Each slice writes its share whole, and add_up() finishes
// the sum. A single slice writes the result itself.
template <class T>
struct Sliced {
  T* result = nullptr;
  int64_t size = 0, slices = 1;
  Sum<T>* shares = nullptr;  // (slices, size)

  Sliced() = default;
  Sliced(Context& context, void* result, int64_t size, int64_t slices)
      : result(as<T>(result)),
        size(size),
        slices(slices),
        shares(slices > 1 ? scratch<Sum<T>>(context, slices * size) : nullptr) {}

  // Like store(), for the row that starts at `offset`.
  template <int N>
  RSVQA_DEVICE void write(int64_t slice, int64_t offset, int64_t column, int64_t columns,
                          const Vector<Sum<T>, N>& share) const {
    if constexpr (std::is_same_v<T, Sum<T>>) {
      store((shares ? shares + slice * size : result) + offset, column, columns, share);
    } else if (shares) {
      store(shares + slice * size + offset, column, columns, share);
    } else {
      store(result + offset, column, columns, share);
    }
  }
};

// At most one launch, for one result or for two with the same number of slices.
template <class T>
void add_up(Context& context, const Sliced<T>& first, const Sliced<T>& second = {});

}  // namespace rsvqa::cuda
