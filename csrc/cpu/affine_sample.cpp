// affine_grid and bilinear grid_sample in one pass, with no grid in memory.
//
// Vectors run over channels, so the four taps are plain loads rather than gathers. A channels-first
// map is transposed once per image for that. Maps of a few channels, such as RGB, are sampled in
// place by the same code on scalars. One thread sums an image's gradient, in the questions' order.
#include "cpu/footprints.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace rsvqa::RSVQA_ISA {
namespace {

constexpr int64_t kMostScalarChannels = 4;

// A map of either layout.
template <class T>
struct Map {
  T* data;
  int64_t pixel_stride, channel_stride;

  Map(const Matrix<T>& by_pixel)
      : data(by_pixel.data), pixel_stride(by_pixel.stride), channel_stride(1) {}
  Map(const Sampling& p, const void* maps, int64_t pixels, int64_t number)
      : data(matrix<T>(maps, pixels, p.channels, number).data),
        pixel_stride(p.channels_last ? p.channels : 1),
        channel_stride(p.channels_last ? 1 : pixels) {}
};

// Calls body(channel, count) across the channels, in vectors or one by one.
template <bool vectors, class A, class Body>
RSVQA_INLINE void each_channel(int64_t channels, Body body) {
  if constexpr (vectors) {
    each_vector<A>(channels, body);
  } else {
    unrolled<kMostScalarChannels>([&](auto c) RSVQA_LAMBDA {
      if (c < channels) body(c(), Single{});
    });
  }
}

template <bool vectors, class T>
RSVQA_INLINE T* at(const Map<T>& map, int64_t pixel, int64_t channel) {
  return map.data + pixel * map.pixel_stride + (vectors ? channel : channel * map.channel_stride);
}

// `output` starts at the block's first pixel.
template <bool vectors, class S, class T, class A = Sum<T>>
void sample(const Footprints<A>& block, int64_t channels, const Map<S> input, const Map<T> output) {
  using V = std::conditional_t<vectors, Vec<A>, A>;
  for (int i = 0; i < block.count; ++i) {
    if (!block.on_map(i)) {
      each_channel<vectors, A>(channels, [&](int64_t c, auto count) RSVQA_LAMBDA {
        store(at<vectors>(output, i, c), V{}, count);
      });
      continue;
    }
    const Footprint<A> taps = block[i];
    each_channel<vectors, A>(channels, [&](int64_t c, auto count) RSVQA_LAMBDA {
      const auto tap = [&](int t) RSVQA_LAMBDA {
        return taps.weights[t] * load(at<vectors>(input, taps.pixels[t], c), count);
      };
      store(at<vectors>(output, i, c), tap(0) + tap(1) + tap(2) + tap(3), count);
    });
  }
}

// Either gradient may be null.
template <bool vectors, class S, class A = Sum<S>>
void sample_backward(const Footprints<A>& block, int64_t channels, const Map<S> input,
                     const Map<S> grad, const Map<A> grad_input, double* grad_theta) {
  using V = std::conditional_t<vectors, Vec<A>, A>;
  V totals[6] = {};
  for (int i = 0; i < block.count; ++i) {
    if (!block.on_map(i)) continue;
    const Footprint<A> taps = block[i];
    V grad_weights[4] = {};
    each_channel<vectors, A>(channels, [&](int64_t c, auto count) RSVQA_LAMBDA {
      const V slope = load(at<vectors>(grad, i, c), count);
      if (grad_theta) {
        unrolled<4>([&](auto t) RSVQA_LAMBDA {
          grad_weights[t] += slope * load(at<vectors>(input, taps.pixels[t], c), count);
        });
      }
      if (grad_input.data) {
        // The sums' rows are padded, and a whole store can be forwarded to the next load.
        const std::conditional_t<vectors, Whole, Single> all;
        unrolled<4>([&](auto t) RSVQA_LAMBDA {
          add_to(at<vectors>(grad_input, taps.pixels[t], c), taps.weights[t] * slope, all);
        });
      }
    });
    block.add_theta_gradient(i, grad_weights, totals);
  }
  if (grad_theta) unrolled<6>([&](auto k) RSVQA_LAMBDA { grad_theta[k] += sum_lanes(totals[k]); });
}

template <class T>
struct Sampler {
  using A = Sum<T>;

  const Sampling& p;
  const int64_t pixels = p.height * p.width, out_pixels = p.out_height * p.out_width;
  const bool scalar = p.channels <= kMostScalarChannels, transposes = !scalar && !p.channels_last;

  int64_t cycles_per_question() const { return 200 + out_pixels * (8 + p.channels / 4); }
  const A* theta(int64_t q) const { return static_cast<const A*>(p.theta) + 6 * q; }

  // A channels-first image as (pixels, channels), where that is needed.
  Tile<A> by_pixel(Scratch& scratch, int64_t image, bool wanted) const {
    const Tile<A> result(scratch, wanted ? pixels : 0, p.channels);
    if (wanted) copy_transposed(matrix<T>(p.input, p.channels, pixels, image), result);
    return result;
  }

  // One block of a question's map, in place or as (channels, pixels).
  Map<T> map_block(const void* maps, int64_t q, const Footprints<A>& block) const {
    Map<T> map(p, maps, out_pixels, q);
    map.data += block.start * map.pixel_stride;
    return map;
  }
  Matrix<T> planar_block(const void* maps, int64_t q, const Footprints<A>& block) const {
    return matrix<T>(maps, p.channels, out_pixels, q).some_columns(block.start, block.count);
  }
};

template <class T>
void forward(const Sampling& p, Context& context) {
  using A = Sum<T>;
  const Sampler<T> s{p};
  Scratch shared;
  const Grid<A> grid(p, shared);
  ByImage(context, shared, p.grouping, s.cycles_per_question()).each([&](const Run& run) {
    Scratch outer;
    Footprints<A> footprints;
    const Map<T> input(p, p.input, s.pixels, run.image);
    const Tile<A> by_pixel = s.by_pixel(outer, run.image, s.transposes);
    for (int64_t n = 0; n < run.count; ++n) {
      const int64_t q = run.questions[n], size = s.out_pixels * p.channels;
      if (!is_finite_theta(s.theta(q))) {
        fill(static_cast<T*>(p.output) + q * size, size, NAN);
        continue;
      }
      footprints.each_block(p, grid, s.theta(q), [&](const Footprints<A>& block) {
        const Map<T> output = s.map_block(p.output, q, block);
        if (s.scalar) return sample<false>(block, p.channels, input, output);
        if (!s.transposes) return sample<true>(block, p.channels, input, output);
        Scratch scratch;
        const Tile<A> sampled(scratch, block.count, p.channels);
        sample<true>(block, p.channels, Map<A>(by_pixel), Map<A>(sampled));
        copy_transposed(sampled, s.planar_block(p.output, q, block));
      });
    }
  });
}

template <class T>
void backward(const Sampling& p, Context& context) {
  using A = Sum<T>;
  const Sampler<T> s{p};
  Scratch shared;
  const Grid<A> grid(p, shared);
  const int64_t C = p.channels;

  const auto add = [&](const Run& run, A* sums) {
    Scratch outer;
    Footprints<A> footprints;
    const Map<T> input(p, p.input, s.pixels, run.image);
    const Tile<A> by_pixel = s.by_pixel(outer, run.image, s.transposes && p.grad_theta);
    const Map<A> grad_input = s.scalar ? Map<A>(p, sums, s.pixels, 0) : Tile<A>(sums, s.pixels, C);
    for (int64_t n = 0; n < run.count; ++n) {
      const int64_t q = run.questions[n];
      const bool finite = is_finite_theta(s.theta(q));
      double totals[6] = {}, *wanted = p.grad_theta ? totals : nullptr;
      if (finite) {
        footprints.each_block(p, grid, s.theta(q), [&](const Footprints<A>& block) {
          const Map<T> grad = s.map_block(p.grad_output, q, block);
          if (s.scalar) return sample_backward<false>(block, C, input, grad, grad_input, wanted);
          if (!s.transposes)
            return sample_backward<true>(block, C, input, grad, grad_input, wanted);
          Scratch scratch;
          const Tile<A> grads(scratch, block.count, C);
          copy_transposed(s.planar_block(p.grad_output, q, block), grads);
          sample_backward<true>(block, C, Map<A>(by_pixel), Map<A>(grads), grad_input, wanted);
        });
      }
      for (int k = 0; wanted && k < 6; ++k) {
        static_cast<A*>(p.grad_theta)[6 * q + k] = finite ? A(totals[k]) : A(NAN);
      }
    }
  };

  const ByImage groups(context, shared, p.grouping, 2 * s.cycles_per_question());
  if (!p.grad_input) return groups.each([&](const Run& run) { add(run, nullptr); });
  const int64_t size = s.scalar ? s.pixels * C : Tile<A>::size_for(s.pixels, C);
  groups.reduce<A>(size, add, [&](int64_t image, A* sums) {
    if (s.scalar) return copy(matrix<A>(sums, 1, size), matrix<T>(p.grad_input, 1, size, image));
    const Matrix<A> grads = Tile<A>(sums, s.pixels, C);
    if (s.transposes) return copy_transposed(grads, matrix<T>(p.grad_input, C, s.pixels, image));
    copy(grads, matrix<T>(p.grad_input, s.pixels, C, image));
  });
}

}  // namespace

constinit const Kernel<Sampling> affine_sample = {RSVQA_BY_DTYPE(forward),
                                                  RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
