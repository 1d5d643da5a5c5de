// The cross-modal attention's backward, in three steps that each give every sum one owner:
//   by question: the softmax again, from `logsumexp`, and the gradient of the scores;
//   by image:    its products with `projected` and with `mixed`, summed over the image's questions
//                in registers, with the ReLU's mask fused;
//   once:        back through keys @ weight and keys @ bias.
// The scores' gradient, L L elements a question, passes through L2. That of `mixed` is never
// stored.
//
// Floor, pooled: 6 L L C operations a question and 4 L C C an image; arithmetic sets it.
#include "cuda/cross_modal.cuh"
#include "cuda/ops.cuh"

namespace rsvqa::cuda {
namespace {

template <class T>
struct Problem : CrossModalProblem<T> {
  using A = Sum<T>;
  using CrossModalProblem<T>::CrossModalProblem;

  Groups groups;
  // The scores' gradient is stored without this factor, to keep it within the range of float16.
  A grad_scale;
  const A* grad_mean_attention;  // (questions, locations), if pooled
  T *softmax, *grad_scores;      // square() for each question; no softmax if pooled
  A* grad_offset_shares;         // (questions, tiles of queries, locations)
  A* grad_offsets;               // (images, locations)
  Shares<A> grad_unit_keys;      // a slice of each image's questions to a share
  Shares<A> grad_unit_guide;     // a tile of queries to a share
  Sliced<T> grad_projected;

  __host__ __device__ int64_t square_stride() const {
    return ceil_div(this->locations, kWidth<T>) * kWidth<T>;
  }
  RSVQA_DEVICE Matrix<T> square(T* data, int64_t question) const {
    return Matrix<T>{data, this->locations, this->locations, square_stride()}[question];
  }
};

// A block takes one tile of a question's queries.
template <class T>
RSVQA_KERNEL softmax_backward(const __grid_constant__ Problem<T> p) {
  using A = Sum<T>;
  auto& workspace = shared<Workspace<T>>();
  Coordinates block{blockIdx.x};
  const int64_t top = block.next(tiles<T>(p.locations)) * kTile<T>, question = block.rest;
  const int64_t image = image_of(p.grouping, question), row = Strip<T>(top, 0).row;
  if (image < 0) return;
  const A logsumexp =
      row < p.locations ? as<A>(p.logsumexp)[question * p.locations + row] : INFINITY;

  A expected = 0;
  for (TwoPasses<T> pass(p.locations); pass.key() < p.locations; pass.advance()) {
    Strip<T> weights = p.scores(workspace, question, image, top, pass.key()), grad = weights;
    for (int i = 0; i < kStrip<T>; ++i) weights[i] = exp(weights[i] - logsumexp);
    if (p.pool) {
      const A* of_question = p.grad_mean_attention + question * p.locations;
      grad.values() = load<kStrip<T>>(of_question, grad.column, p.locations);
    } else {
      Product<T, Form::a_bt> product(workspace, top, pass.key());
      product.add(p.like_values(as<T>(p.grad_output), question),
                  p.like_values(as<T>(p.values), image), 0, p.value_channels);
      grad = product.finish();
    }
    if (pass.in_first()) expected += lane_sum(dot(weights, grad), kRowLanes<T>);
    if (!pass.in_second()) continue;

    for (int i = 0; i < kStrip<T>; ++i) grad[i] = weights[i] * (grad[i] - expected);
    if (!p.pool) p.square(p.softmax, question).write(weights);
    p.square(p.grad_scores, question).write(grad);
    const auto sum = workspace.sum_rows(grad);
    store(p.grad_offset_shares + blockIdx.x * p.locations, sum.column, p.locations, sum);
  }
}

// One tile of an image's (locations, columns), and one slice of the image's questions.
template <class T>
struct ImageTile {
  int64_t left, top, slice, image;
  Range places;

  static int64_t count(const Problem<T>& p, int64_t columns) {
    return p.grouping.images * tiles<T>(p.locations) * tiles<T>(columns);
  }
  static int64_t slices(const Problem<T>& p, int64_t columns) {
    return slices_to_fill(count(p, columns), ceil_div(p.grouping.questions, 2 * p.grouping.images));
  }

  RSVQA_DEVICE ImageTile(const Problem<T>& p, int64_t columns, int64_t slices) {
    Coordinates block{blockIdx.x};
    left = block.next(tiles<T>(columns)) * kTile<T>;
    top = block.next(tiles<T>(p.locations)) * kTile<T>;
    slice = block.next(slices), image = block.rest;
    places = p.groups.places(image).slice(slice, slices);
  }

  // Writes factor * the sum of square(question).T @ right(question).
  template <class Right>
  RSVQA_DEVICE void sum_products(const Problem<T>& p, T* squares, Right right, Sum<T> factor,
                                 const Sliced<T>& result, int64_t columns) const {
    Strip<T> sum(top, left);
    if (places.begin < places.end) {
      Product<T, Form::at_b> product(shared<Workspace<T>>(), top, left);
      for (int64_t i = places.begin; i < places.end; ++i) {
        const int64_t question = p.groups.member(i);
        product.add(p.square(squares, question), right(question), 0, p.locations);
      }
      sum = product.finish();
    }
    if (sum.row >= p.locations) return;
    result.write(slice, (image * p.locations + sum.row) * columns, sum.column, columns,
                 scaled(sum, factor));
  }
};

// grad_mixed = grad_scores @ projected, masked, and summed over questions and over queries.
template <class T>
RSVQA_DEVICE void mixed_backward(const Problem<T>& p, const ImageTile<T>& tile) {
  auto& workspace = shared<Workspace<T>>();
  Strip<T> over_questions(tile.top, tile.left);
  for (int64_t i = tile.places.begin; i < tile.places.end; ++i) {
    const int64_t question = p.groups.member(i);
    Product<T, Form::ab> product(workspace, tile.top, tile.left);
    product.add(p.square(p.grad_scores, question), p.projection(tile.image), 0, p.locations);
    Strip<T> grad = product.finish();
    const auto mixed = p.mixed.of(question, tile.image)
                           .template sums<kStrip<T>>(grad.row, grad.column, p.channels);
    grad.values() = relu_backward(scaled(grad, p.grad_scale), mixed);
    add_scaled(over_questions, Sum<T>(1), grad);

    const auto over_queries = workspace.sum_rows(grad);
    const int64_t share = tile.top / kTile<T> * p.grouping.questions + question;
    store(p.grad_unit_guide.data + share * p.channels, over_queries.column, p.channels,
          over_queries);
  }
  const Matrix<Sum<T>> shares{p.grad_unit_keys.data, p.locations, p.channels};
  shares[tile.slice * p.grouping.images + tile.image].write(over_questions);
}

// Each row's lanes add up its offset's gradient over all of the image's questions.
template <class T>
RSVQA_DEVICE void offsets_backward(const Problem<T>& p, const ImageTile<T>& tile) {
  const int64_t row = tile.top + Workspace<T>::row(), shares = tiles<T>(p.locations);
  const Range places = row < p.locations ? p.groups.places(tile.image) : Range{};
  Sum<T> sum = 0;
  for (int64_t i = places.begin + Workspace<T>::lane(); i < places.end; i += kRowLanes<T>) {
    const Sum<T>* first = p.grad_offset_shares + p.groups.member(i) * shares * p.locations + row;
    for (int64_t share = 0; share < shares; ++share) sum += first[share * p.locations];
  }
  sum = lane_sum(sum, kRowLanes<T>);
  if (row < p.locations && Workspace<T>::lane() == 0) {
    p.grad_offsets[tile.image * p.locations + row] = sum * p.grad_scale;
  }
}

template <class T>
RSVQA_KERNEL scores_backward(const __grid_constant__ Problem<T> p) {
  const ImageTile<T> tile(p, p.channels, p.grad_projected.slices);
  mixed_backward(p, tile);
  const auto mixed = [&](int64_t question) { return p.mixed.of(question, tile.image); };
  tile.sum_products(p, p.grad_scores, mixed, p.grad_scale, p.grad_projected, p.channels);
  if (tile.left == 0 && tile.slice == 0) offsets_backward(p, tile);
}

template <class T>
RSVQA_KERNEL values_backward(const __grid_constant__ Problem<T> p, Sliced<T> grad_values) {
  const auto grad = [&](int64_t question) { return p.like_values(as<T>(p.grad_output), question); };
  ImageTile<T>(p, p.value_channels, grad_values.slices)
      .sum_products(p, p.softmax, grad, 1, grad_values, p.value_channels);
}

// direct = grad_projected @ weight.T + grad_offsets[:, None] * bias
template <class T>
RSVQA_DEVICE void keys_backward(const Problem<T>& p, Coordinates block, Sum<T>* direct) {
  const int64_t left = block.next(tiles<T>(p.channels)) * kTile<T>, top = block.rest * kTile<T>;
  Product<T, Form::a_bt> product(shared<Workspace<T>>(), top, left);
  product.add(p.like_keys(p.grad_projected.result), p.weight_matrix(), 0, p.channels);
  Strip<T> grad = product.finish();
  if (grad.row >= p.mixed.key_rows()) return;
  add_scaled(grad, p.grad_offsets[grad.row],
             load_sums<kStrip<T>>(as<T>(p.bias), grad.column, p.channels));
  p.like_keys(direct).write(grad);
}

// keys.T @ grad_projected and keys.T @ grad_offsets, over one slice of the keys' tiles.
template <class T>
RSVQA_DEVICE void parameters_backward(const Problem<T>& p, Coordinates block,
                                      const Sliced<T>& grad_weight, const Sliced<T>& grad_bias) {
  auto& workspace = shared<Workspace<T>>();
  const int64_t left = block.next(tiles<T>(p.channels)) * kTile<T>;
  const int64_t top = block.next(tiles<T>(p.channels)) * kTile<T>, slice = block.rest;
  const auto keys = p.like_keys(as<T>(p.keys));
  const Range mine = Range{0, tiles<T>(keys.rows)}.slice(slice, grad_weight.slices);
  const int64_t begin = mine.begin * kTile<T>, end = smaller(mine.end * kTile<T>, keys.rows);

  Product<T, Form::at_b> product(workspace, top, left);
  const Strip<T> grad =
      product.add(keys, p.like_keys(p.grad_projected.result), begin, end).finish();
  if (grad.row < p.channels)
    grad_weight.write(slice, grad.row * p.channels, grad.column, p.channels, grad);
  if (top > 0) return;

  Strip<T> terms(begin, left);
  for (; terms.row < end; terms.row += kTile<T>) {
    add_scaled(terms, p.grad_offsets[terms.row], keys.read(terms));
  }
  const auto sum = workspace.sum_rows(terms);
  grad_bias.write(slice, 0, sum.column, p.channels, sum);
}

// Neither part fills the card, so they share a launch.
template <class T>
RSVQA_KERNEL projection_backward(const __grid_constant__ Problem<T> p, int64_t key_blocks,
                                 Sum<T>* direct, Sliced<T> grad_weight, Sliced<T> grad_bias) {
  if (blockIdx.x < key_blocks) {
    keys_backward(p, {blockIdx.x}, direct);
  } else {
    parameters_backward(p, {blockIdx.x - key_blocks}, grad_weight, grad_bias);
  }
}

template <class T>
void by_question(Problem<T>& p, Context& context) {
  using A = Sum<T>;
  const int64_t queries = p.grouping.questions * p.locations, query_tiles = tiles<T>(p.locations);
  p.grad_scale = p.pool ? p.scale / p.locations : p.scale;
  p.grad_mean_attention =
      p.pool ? as<A>(p.pooling().grad_weights(context, p.grad_output)) : nullptr;
  p.softmax = p.pool ? nullptr : scratch<T>(context, queries * p.square_stride());
  p.grad_scores = scratch<T>(context, queries * p.square_stride());
  p.grad_offset_shares = scratch<A>(context, queries * query_tiles);
  launch<Workspace<T>>(context, softmax_backward<T>, p.grouping.questions * query_tiles, p);
}

template <class T>
void by_image(Problem<T>& p, Context& context) {
  using A = Sum<T>;
  const int64_t rows = p.mixed.key_rows(), size = rows * p.channels;
  const int64_t slices = ImageTile<T>::slices(p, p.channels), query_tiles = tiles<T>(p.locations);
  p.groups = group(context, p.grouping);
  p.grad_offsets = scratch<A>(context, rows);
  p.grad_unit_keys = {scratch<A>(context, slices * size), slices};
  p.grad_unit_guide = {scratch<A>(context, query_tiles * p.grouping.questions * p.channels),
                       query_tiles};
  p.grad_projected = {context, scratch<T>(context, size), size, slices};
  launch<Workspace<T>>(context, scores_backward<T>, ImageTile<T>::count(p, p.channels) * slices, p);
  add_up(context, p.grad_projected);

  if (p.pool) {
    return p.pooling().grad_maps(context, p.groups, p.mean_attention, p.grad_output, p.grad_values);
  }
  const Sliced<T> grad_values(context, p.grad_values, rows * p.value_channels,
                              ImageTile<T>::slices(p, p.value_channels));
  launch<Workspace<T>>(context, values_backward<T>,
                       ImageTile<T>::count(p, p.value_channels) * grad_values.slices, p,
                       grad_values);
  add_up(context, grad_values);
}

template <class T>
void once(const Problem<T>& p, Context& context) {
  const int64_t down = tiles<T>(p.mixed.key_rows()), across = tiles<T>(p.channels);
  const int64_t slices = slices_to_fill(across * across, ceil_div(down, 2));
  Sum<T>* direct = scratch<Sum<T>>(context, p.mixed.key_rows() * p.channels);
  const Sliced<T> grad_weight(context, p.grad_weight, p.channels * p.channels, slices);
  const Sliced<T> grad_bias(context, p.grad_bias, p.channels, slices);
  launch<Workspace<T>>(context, projection_backward<T>, (down + across * slices) * across, p,
                       down * across, direct, grad_weight, grad_bias);
  add_up(context, grad_weight, grad_bias);
  p.mixed.backward(context, p.grad_unit_keys, p.grad_unit_guide, direct, as<T>(p.grad_keys),
                   as<T>(p.grad_guide));
}

}  // namespace

void cross_modal_backward(const CrossModal& parameters, Context& context) {
  dispatch(parameters.dtype, [&](auto element) {
    Problem<decltype(element)> p(parameters, context);
    by_question(p, context);
    by_image(p, context);
    once(p, context);
  });
}

}  // namespace rsvqa::cuda
