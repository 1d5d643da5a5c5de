// affine_grid, the gather by `index` and bilinear grid_sample in one launch, with no grid in
// memory.
//
// Backward gathers where grid_sample scatters with atomics. Output pixels are sorted by the cell,
// the square between four input pixels, that they sample. Each input pixel then reads the lists of
// the four cells around it, in a fixed order. That takes linear time for any theta and padding.
//
// Floor: forward writes N C P elements for P output pixels and reads each map once, at 8 operations
// an element. Each of the two gradients reads N C P, and the sort moves about 100 bytes a pixel.
#include "cuda/maps.cuh"
#include "cuda/ops.cuh"
#include "cuda/source.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
__host__ __device__ Maps<T> like_input(const Sampling& p, T* data) {
  return {data, p.height * p.width, p.channels, p.channels_last};
}

template <class T>
__host__ __device__ Maps<T> like_output(const Sampling& p, T* data) {
  return {data, p.out_height * p.out_width, p.channels, p.channels_last};
}

// A thread makes one bundle of one output pixel.
template <class T>
RSVQA_KERNEL sample(const __grid_constant__ Sampling p) {
  using A = Sum<T>;
  const auto input = like_input(p, as<T>(p.input));
  const auto output = like_output(p, as<T>(p.output));
  const Place at = output.place(thread_number());
  if (at.map >= p.grouping.questions) return;

  typename Maps<T>::Bundle sum{};
  const int64_t image = sampled_image<A>(p, at.map);
  if (image >= 0) {
    const Source<A> source(p, at.map, at.pixel);
    source.each_tap([&](int64_t pixel, int dy, int dx) {
      add_scaled(sum, source.weight(dy, dx), input.read(image, pixel, at.channel));
    });
  }
  output.write(at, image >= 0 ? sum : scaled(sum, A(NAN)));
}

// Cell (y, x) has the input pixel (y - 1, x - 1) at its top left.
__host__ __device__ int64_t cell_at(const Sampling& p, int64_t image, int64_t y, int64_t x) {
  return (image * (p.height + 1) + y) * (p.width + 1) + x;
}

// A point is an output pixel of a question. Its cell is -1 if it samples nothing.
template <class A>
RSVQA_KERNEL find_cells(const __grid_constant__ Sampling p, int64_t* cells, Vector<A, 4>* weights) {
  const int64_t point = thread_number();
  Coordinates at{point};
  const int64_t pixel = at.next(p.out_height * p.out_width), question = at.rest;
  if (question >= p.grouping.questions) return;

  const int64_t image = sampled_image<A>(p, question);
  const Source<A> source(p, question, pixel);
  const auto inside = [](const Taps<A>& taps) { return taps.index[0] >= 0 || taps.index[1] >= 0; };
  cells[point] = image >= 0 && inside(source.down) && inside(source.across)
                     ? cell_at(p, image, source.down.index[0] + 1, source.across.index[0] + 1)
                     : -1;
  weights[point] = {source.weight(0, 0), source.weight(0, 1), source.weight(1, 0),
                    source.weight(1, 1)};
}

// A run of lanes makes one bundle of one input pixel's gradient.
template <class T>
RSVQA_KERNEL gather_cells(const __grid_constant__ Sampling p, Groups points,
                          const Vector<Sum<T>, 4>* weights, int lanes) {
  const auto grad_input = like_input(p, as<T>(p.grad_input));
  const auto grad_output = like_output(p, as<T>(p.grad_output));
  Coordinates thread{thread_number()};
  const int lane = thread.next(lanes);
  const Place at = grad_input.place(thread.rest);
  const bool live = at.map < p.grouping.images;
  Coordinates pixel{at.pixel};
  const int64_t x = pixel.next(p.width), y = pixel.rest;

  typename Maps<T>::Bundle sum{};
#pragma unroll 1
  for (int tap = 0; live && tap < 4; ++tap) {
    const Range places = points.places(cell_at(p, at.map, y + 1 - tap / 2, x + 1 - tap % 2));
    for (int64_t i = places.begin + lane; i < places.end; i += lanes) {
      Coordinates point{points.member(i)};
      const Sum<T> weight = weights[point.rest][tap];
      const int64_t output_pixel = point.next(grad_output.pixels);
      add_scaled(sum, weight, grad_output.read(point.rest, output_pixel, at.channel));
    }
  }
  sum = lane_sum(sum, lanes);
  if (live && lane == 0) grad_input.write(at, sum);
}

template <class T>
RSVQA_KERNEL sample_grad_theta(const __grid_constant__ Sampling p, Sliced<Sum<T>> result) {
  using A = Sum<T>;
  const auto input = like_input(p, as<T>(p.input));
  const auto grad_output = like_output(p, as<T>(p.grad_output));
  Coordinates block{blockIdx.x};
  const int64_t slice = block.next(result.slices), question = block.rest;
  const int64_t image = sampled_image<A>(p, question);

  ThetaGradient<A> gradient;
  const Range range = Range{0, image < 0 ? 0 : grad_output.places()}.slice(slice, result.slices);
  for (int64_t i = range.begin + threadIdx.x; i < range.end; i += kThreads) {
    const Place at = grad_output.place(i);
    const auto grad = grad_output.read(question, at.pixel, at.channel);
    gradient.add(Source<A>(p, question, at.pixel),
                 [&](int64_t pixel) { return dot(grad, input.read(image, pixel, at.channel)); });
  }
  gradient.write(result, slice, question, image < 0 ? NAN : 1);
}

template <class T>
void grad_input(const Sampling& p, Context& context) {
  const int64_t points = p.grouping.questions * p.out_height * p.out_width;
  int64_t* cells = scratch<int64_t>(context, points);
  auto* weights = scratch<Vector<Sum<T>, 4>>(context, points);
  launch(context, find_cells<Sum<T>>, blocks_for(points), p, cells, weights);

  const Grouping by_cell{cells, points, cell_at(p, p.grouping.images, 0, 0)};
  const int lanes = lanes_for(points / by_cell.images / 2);
  const int64_t places = p.grouping.images * like_input(p, as<T>(p.input)).places();
  launch(context, gather_cells<T>, blocks_for(places * lanes), p, group(context, by_cell), weights,
         lanes);
}

template <class T>
void grad_theta(const Sampling& p, Context& context) {
  using Gradient = ThetaGradient<Sum<T>>;
  const auto result = Gradient::result(context, p, like_output(p, as<T>(p.grad_output)).places());
  launch<typename Gradient::ThetaSum>(context, sample_grad_theta<T>,
                                      p.grouping.questions * result.slices, p, result);
  add_up(context, result);
}

}  // namespace

void affine_sample_forward(const Sampling& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t places = p.grouping.questions * like_output(p, as<T>(p.output)).places();
    launch(context, sample<T>, blocks_for(places), p);
  });
}

void affine_sample_backward(const Sampling& p, Context& context) {
  dispatch(p.dtype, [&](auto element) {
    if (p.grad_input) grad_input<decltype(element)>(p, context);
    if (p.grad_theta) grad_theta<decltype(element)>(p, context);
  });
}

}  // namespace rsvqa::cuda
