// The second step of every sum that spans blocks, in place of floating-point atomics.
// Floor: one read of the shares, which the launch before has left in L2.
#include "cuda/reduce.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
__host__ __device__ int64_t vectors(const Sliced<T>& sum) {
  return ceil_div(sum.size, kWidth<Sum<T>>);
}

// A run of `lanes` lanes adds up one vector.
template <class T>
RSVQA_KERNEL add_shares(Sliced<T> first, Sliced<T> second, int lanes) {
  constexpr int width = kWidth<Sum<T>>;
  Coordinates at{thread_number()};
  const int lane = at.next(lanes);
  const bool in_first = at.rest < vectors(first);
  const Sliced<T> sum = in_first ? first : second;
  const int64_t column = (in_first ? at.rest : at.rest - vectors(first)) * width;

  Vector<Sum<T>> whole{};
#pragma unroll 4
  for (int64_t slice = lane; slice < sum.slices; slice += lanes) {
    add_scaled(whole, Sum<T>(1), load<width>(sum.shares + slice * sum.size, column, sum.size));
  }
  whole = lane_sum(whole, lanes);
  if (lane == 0) store(sum.result, column, sum.size, whole);
}

}  // namespace

template <class T>
void add_up(Context& context, const Sliced<T>& first, const Sliced<T>& second) {
  if (first.slices == 1) return;
  const int lanes = lanes_for(first.slices / 4);
  const int64_t threads = (vectors(first) + vectors(second)) * lanes;
  launch(context, add_shares<T>, blocks_for(threads), first, second, lanes);
}

template void add_up(Context&, const Sliced<float>&, const Sliced<float>&);
template void add_up(Context&, const Sliced<double>&, const Sliced<double>&);
template void add_up(Context&, const Sliced<__half>&, const Sliced<__half>&);
template void add_up(Context&, const Sliced<__nv_bfloat16>&, const Sliced<__nv_bfloat16>&);

}  // namespace rsvqa::cuda
