// CST's locator (Yuan et al. 2022, eq. 5 and 6): a linear layer on `mixed`, which is formed in
// registers and never stored. Several questions share each load of the weights.
#include "cpu/kernels.h"
#include "cpu/maths.h"
#include "cpu/normalized.h"
#include "cpu/parallel.h"

namespace rsvqa::RSVQA_ISA {
namespace {

constexpr int kOutputs = Locator::outputs;
constexpr int kTogether = kRegisters / 8;  // questions

// The run's normalised guides, followed by rows of zeros up to a multiple of kTogether.
template <class T>
Tile<Sum<T>> unit_guides(const Locator& p, const Run& run, Scratch& scratch) {
  const auto result = Tile<Sum<T>>(scratch, round_up(run.count, kTogether), p.channels).zeroed();
  for (int64_t n = 0; n < run.count; ++n) {
    normalize(matrix<T>(p.guide, 1, p.channels, run.questions[n]).data, p.channels, result[n]);
  }
  return result;
}

template <class T>
void forward(const Locator& p, Context& context) {
  using A = Sum<T>;
  const int64_t L = p.locations, width = p.channels / p.crops;
  Scratch shared;
  ByImage(context, shared, p.grouping, 100 + L * p.channels / 4).each([&](const Run& run) {
    Scratch scratch;
    const Tile<A> keys = normalized(scratch, matrix<T>(p.keys, L, p.channels, run.image));
    const Tile<A> guides = unit_guides<T>(p, run, scratch);

    for (int64_t crop = 0; crop < p.crops; ++crop) {
      const Matrix<A> weight = matrix<A>(p.weight, kOutputs, L * width, crop);
      const A* bias = static_cast<const A*>(p.bias) + crop * kOutputs;
      for (int64_t first = 0; first < run.count; first += kTogether) {
        Vec<A> totals[kTogether][kOutputs] = {};
        for (int64_t l = 0; l < L; ++l) {
          each_vector<A>(width, [&](int64_t c, auto count) RSVQA_LAMBDA {
            const Vec<A> key = keys.load(l, crop * width + c, count);
            Vec<A> weights[kOutputs];
            unrolled<kOutputs>(
                [&](auto o) RSVQA_LAMBDA { weights[o] = weight.load(o, l * width + c, count); });
            unrolled<kTogether>([&](auto n) RSVQA_LAMBDA {
              const Vec<A> mixed = relu(key + guides.load(first + n, crop * width + c, count));
              unrolled<kOutputs>([&](auto o) RSVQA_LAMBDA { totals[n][o] += mixed * weights[o]; });
            });
          });
        }
        unrolled<kTogether>([&](auto n) RSVQA_LAMBDA {
          if (first + n >= run.count) return;
          A* output = matrix<A>(p.output, p.crops, kOutputs, run.questions[first + n])[crop];
          unrolled<kOutputs>([&](auto o)
                                 RSVQA_LAMBDA { output[o] = sum_lanes(totals[n][o]) + bias[o]; });
        });
      }
    }
  });
}

template <class T, class A = Sum<T>>
void add_run(const Locator& p, const Run& run, const Tile<A> grad_keys, A* all_grad_weights) {
  const int64_t L = p.locations, C = p.channels, width = C / p.crops;
  Scratch scratch;
  const Tile<A> keys = normalized(scratch, matrix<T>(p.keys, L, C, run.image));
  const Tile<A> guides = unit_guides<T>(p, run, scratch);
  const Tile<A> grad_guides = Tile<A>(scratch, run.count, C).zeroed();
  const auto grads = matrix<A>(scratch.take<A>(run.count * kOutputs), run.count, kOutputs);

  for (int64_t crop = 0; crop < p.crops; ++crop) {
    const auto all_grads = matrix<A>(p.grad_output, p.grouping.questions, p.crops * kOutputs);
    copy(gathered(all_grads.some_columns(crop * kOutputs, kOutputs), run.questions, run.count),
         grads);
    const Matrix<A> weight = matrix<A>(p.weight, kOutputs, L * width, crop);
    const Matrix<A> grad_weight = matrix<A>(all_grad_weights, kOutputs, L * width, crop);
    for (int64_t l = 0; l < L; ++l) {
      each_vector<A>(width, [&](int64_t c, auto count) RSVQA_LAMBDA {
        const int64_t channel = crop * width + c, at = l * width + c;
        const Vec<A> key = keys.load(l, channel, count);
        Vec<A> weights[kOutputs], totals[kOutputs] = {}, grad_key = {};
        unrolled<kOutputs>([&](auto o) RSVQA_LAMBDA { weights[o] = weight.load(o, at, count); });
        for (int64_t n = 0; n < run.count; ++n) {
          const Vec<A> mixed = relu(key + guides.load(n, channel, count));
          Vec<A> slope = {};
          unrolled<kOutputs>([&](auto o) RSVQA_LAMBDA {
            totals[o] += grads[n][o] * mixed;
            slope += grads[n][o] * weights[o];
          });
          slope = mixed == 0 ? Vec<A>{} : slope;
          grad_key += slope;
          add_to(grad_guides[n] + channel, slope, count);
        }
        store(grad_keys[l] + channel, grad_key, count);
        unrolled<kOutputs>([&](auto o)
                               RSVQA_LAMBDA { add_to(grad_weight[o] + at, totals[o], count); });
      });
    }
  }
  for (int64_t n = 0; n < run.count; ++n) {
    const int64_t q = run.questions[n];
    normalize_backward(matrix<T>(p.guide, 1, C, q).data, grad_guides[n], C,
                       matrix<T>(p.grad_guide, 1, C, q).data);
  }
}

template <class T>
void backward(const Locator& p, Context& context) {
  using A = Sum<T>;
  const int64_t L = p.locations, C = p.channels;
  Scratch shared;
  const ByImage groups(context, shared, p.grouping, 100 + L * C / 2);
  const Tile<A> grad_weights = Tile<A>(shared, groups.tasks(), kOutputs * L * C).zeroed();
  groups.reduce<A>(
      Tile<A>::size_for(L, C),
      [&](const Run& run, A* sums) {
        add_run<T>(p, run, Tile<A>(sums, L, C), grad_weights[run.task]);
      },
      [&](int64_t image, A* sums) {
        for (int64_t l = 0; l < L; ++l) {
          normalize_backward(matrix<T>(p.keys, L, C, image)[l], Tile<A>(sums, L, C)[l], C,
                             matrix<T>(p.grad_keys, L, C, image)[l]);
        }
      });
  sum_rows(grad_weights, static_cast<A*>(p.grad_weight));
  sum_rows(matrix<A>(p.grad_output, p.grouping.questions, p.crops * kOutputs),
           static_cast<A*>(p.grad_bias));
}

}  // namespace

constinit const Kernel<Locator> locate_crops = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
