// The cross-modal attention, folded: the C x C product is made once for each image, and one kernel
// then fuses the gather by `index`, `mixed`, the scores and the softmax, and either the softmax's
// mean or its product with the values. Neither `mixed` nor the softmax reaches global memory.
//
// Floor: 2 L L C operations a question and 2 L C C an image, on 2 L C elements an image that stay
// in L2. At L = 64, C = 256 and 20 questions an image, arithmetic sets the floor in every dtype.
#include "cuda/cross_modal.cuh"
#include "cuda/ops.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
RSVQA_KERNEL project_keys(const __grid_constant__ CrossModalProblem<T> p) {
  Coordinates block{blockIdx.x};
  const int64_t left = block.next(tiles<T>(p.channels)) * kTile<T>, top = block.rest * kTile<T>;
  Product<T, Form::ab> product(shared<Workspace<T>>(), top, left);
  product.add(p.like_keys(as<T>(p.keys)), p.weight_matrix(), 0, p.channels);
  p.like_keys(as<T>(p.projected)).write(product.finish());
}

// A block takes one tile of a question's queries, which is one slice of the mean over them.
template <class T>
RSVQA_KERNEL attend_to_locations(const __grid_constant__ CrossModalProblem<T> p,
                                 Sliced<Sum<T>> mean_attention, Sum<T>* pending) {
  using A = Sum<T>;
  auto& workspace = shared<Workspace<T>>();
  Coordinates block{blockIdx.x};
  const int64_t slice = block.next(mean_attention.slices), question = block.rest;
  const int64_t top = slice * kTile<T>, image = image_or_first(p.grouping, question);

  RunningSoftmax<A> softmax;
  for (TwoPasses<T> pass(p.locations); pass.key() < p.locations; pass.advance()) {
    Strip<T> weights = p.scores(workspace, question, image, top, pass.key());
    if (pass.in_first()) {
      softmax.absorb(weights, kRowLanes<T>);
    } else {
      for (int i = 0; i < kStrip<T>; ++i) weights[i] = exp(weights[i] - softmax.max);
    }
    if (!pass.in_second()) continue;

    weights.values() = scaled(weights, weights.row < p.locations ? 1 / softmax.sum : 0);
    const auto sum = workspace.sum_rows(weights);
    mean_attention.write(slice, question * p.locations, sum.column, p.locations,
                         scaled(sum, A(1) / p.locations));
    if (p.pool) continue;
    workspace.keep(weights);
    Accumulator<T>{p.like_values(as<T>(p.output), question), p.locations, pending, question}
        .template add<Form::ab>(workspace, p.like_values(as<T>(p.values), image), top, pass.key());
  }

  const Strip<T> mine(top, 0);
  if (mine.column == 0 && mine.row < p.locations) {
    as<A>(p.logsumexp)[question * p.locations + mine.row] = softmax.logsumexp();
  }
}

}  // namespace

void cross_modal_forward(const CrossModal& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    using T = decltype(element);
    const CrossModalProblem<T> p(parameters, context);
    launch<Workspace<T>>(context, project_keys<T>,
                         tiles<T>(p.mixed.key_rows()) * tiles<T>(p.channels), p);

    const int64_t queries = p.grouping.questions * p.locations;
    const Sliced<Sum<T>> mean_attention(context, p.mean_attention, queries, tiles<T>(p.locations));
    Sum<T>* pending =
        p.pool ? nullptr : Accumulator<T>::room(context, p.locations, queries * p.value_channels);
    launch<Workspace<T>>(context, attend_to_locations<T>,
                         p.grouping.questions * mean_attention.slices, p, mean_attention, pending);
    add_up(context, mean_attention);
    if (p.pool) p.pooling().forward(context, p.mean_attention, p.output);
  });
}

}  // namespace rsvqa::cuda
