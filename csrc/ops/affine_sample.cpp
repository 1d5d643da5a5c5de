// affine_sample and, with `pool`, affine_pool.
#include "ops/call.h"

namespace rsvqa {
namespace {

// The kernels' coordinates are float32, which tells pixels apart only so far.
constexpr int64_t kLongestSide = 1 << 22;

struct Sampler {
  Call call;
  Sampling p = {};

  Sampler(const Tensor& input, const Tensor& theta, const Optional& index, int64_t height,
          int64_t width, int64_t padding, bool align_corners, bool channels_last, bool pool)
      : call(pool ? "affine_pool" : "affine_sample", "input", input) {
    const int64_t* map = call.sizes("input", input, {"images", "channels", "height", "width"});
    const int64_t questions = call.sizes("theta", theta, {"N", "2", "3"}, 3)[0];
    call.require(height > 0 && width > 0, "size must be positive, not (", height, ", ", width, ")");
    call.require(std::max({map[2], map[3], height, width}) <= kLongestSide,
                 "the sides of input and size must be at most ", kLongestSide);
    call.require(padding >= 0 && padding <= int64_t(Padding::reflection), "unknown padding");
    p.dtype = call.dtype;
    p.channels = map[1], p.height = map[2], p.width = map[3];
    p.out_height = height, p.out_width = width;
    p.padding = Padding(padding), p.align_corners = align_corners, p.channels_last = channels_last;
    p.theta = call.read("theta", theta, {questions, 2, 3}, call.sums);
    p.grouping = call.read_grouping(index, questions, map[0]);
    p.input = read_maps("input", input, map[0], p.height, p.width);
  }

  void* read_maps(const char* name, const Tensor& maps, int64_t count, int64_t H, int64_t W) {
    const int64_t C = p.channels;
    if (!p.channels_last) return call.read(name, maps, {count, C, H, W}, call.values);
    return call.read(name, maps, {count, C, H, W}, call.values, {H * W * C, 1, W * C, C});
  }
  Tensor make_maps(void*& data, int64_t count, int64_t H, int64_t W) {
    const int64_t C = p.channels;
    if (!p.channels_last) return call.make(data, {count, C, H, W}, call.values);
    return call.make(data, {count, C, H, W}, call.values, {H * W * C, 1, W * C, C});
  }
  const Kernel<Sampling>& kernel(bool pool) const {
    return pool ? call.backend->affine_pool : call.backend->affine_sample;
  }
};

Tensor forward(Tensor input, Tensor theta, Optional index, int64_t height, int64_t width,
               int64_t padding, bool align_corners, bool channels_last, bool pool) {
  Sampler s(input, theta, index, height, width, padding, align_corners, channels_last, pool);
  const int64_t N = s.p.grouping.questions;
  const Tensor output = pool ? s.call.make(s.p.output, {N, s.p.channels}, s.call.values)
                             : s.make_maps(s.p.output, N, height, width);
  s.call.launch(s.kernel(pool).forward, s.p, N > 0);
  return output;
}

// A gradient that is not wanted has no rows.
std::tuple<Tensor, Tensor> backward(Tensor grad, Tensor input, Tensor theta, Optional index,
                                    int64_t height, int64_t width, int64_t padding,
                                    bool align_corners, bool channels_last, bool pool,
                                    bool for_input, bool for_theta) {
  Sampler s(input, theta, index, height, width, padding, align_corners, channels_last, pool);
  Sampling& p = s.p;
  const int64_t N = p.grouping.questions;
  p.grad_output = pool ? s.call.read("grad", grad, {N, p.channels}, s.call.values)
                       : s.read_maps("grad", grad, N, height, width);
  const std::tuple grads{
      s.make_maps(p.grad_input, for_input * p.grouping.images, p.height, p.width),
      s.call.make(p.grad_theta, {for_theta * N, 2, 3}, s.call.sums)};
  if (!for_input) p.grad_input = nullptr;
  if (!for_theta) p.grad_theta = nullptr;
  s.call.launch(s.kernel(pool).backward, p, N > 0 && (for_input || for_theta));
  return grads;
}

#define ARGUMENTS                                                                         \
  "Tensor input, Tensor theta, Tensor? index, SymInt height, SymInt width, int padding, " \
  "bool align_corners, bool channels_last, bool pool"
RSVQA_OP("affine_sample", "(" ARGUMENTS ") -> Tensor",
         "(Tensor grad, " ARGUMENTS ", bool for_input, bool for_theta) -> (Tensor, Tensor)")

}  // namespace
}  // namespace rsvqa
