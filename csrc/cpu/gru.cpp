// A GRU over the tree of the batch's prefixes: questions that begin alike share those steps,
// padding costs nothing, and the recurrent product is formed once for all the words that follow a
// prefix. Threads divide the state's columns, so each keeps its part of the weights in its own
// cache.
#include "cpu/kernels.h"
#include "cpu/large_product.h"
#include "cpu/maths.h"
#include "cpu/prefix_tree.h"

namespace rsvqa::RSVQA_ISA {
namespace {

enum { kReset, kUpdate, kNew, kRecurrent, kState };
constexpr int kGates = 3;

template <class T>
struct Steps {
  using A = Sum<T>;
  using W = Word<T>;

  const Gru& p;
  Context& context;
  const PrefixTree tree;

  // One of the saved quantities, for every node.
  Matrix<T> saved(int quantity) const {
    return matrix<T>(p.steps, tree.nodes, Gru::saved * p.width)
        .some_columns(quantity * p.width, p.width);
  }

  // Calls body(first column, columns) on each thread, for its whole panels of the state.
  template <class Body>
  void by_columns(Body body) const {
    const Shares shares(context, divide_up(p.width, kPanel<W>), 16 * p.width);
    parallel(context, shares, [&](int64_t, int64_t first, int64_t end) {
      body(first * kPanel<W>, min(end * kPanel<W>, p.width) - first * kPanel<W>);
    });
  }

  // The children of `branch`, in `columns` from `first`. `recurrent` is weight @ state + bias.
  void advance(int64_t branch, const Matrix<A> recurrent, int64_t first) const {
    const int64_t H = p.width;
    const T* previous = saved(kState)[tree.branch_nodes[branch]] + first;
    for (int64_t node = tree.children[branch]; node < tree.children[branch + 1]; ++node) {
      const auto word = matrix<T>(p.word_gates, kGates, H, tree.words[node]).some_columns(first, H);
      const auto step = matrix<T>(p.steps, Gru::saved, H, node).some_columns(first, H);
      each_vector<A>(recurrent.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
        const auto term = [&](int gate) RSVQA_LAMBDA { return recurrent.load(gate, i, count); };
        const Vec<A> reset = sigmoid(word.load(kReset, i, count) + term(kReset));
        const Vec<A> update = sigmoid(word.load(kUpdate, i, count) + term(kUpdate));
        const Vec<A> fresh = hyperbolic_tangent(word.load(kNew, i, count) + reset * term(kNew));
        store(step[kReset] + i, reset, count);
        store(step[kUpdate] + i, update, count);
        store(step[kNew] + i, fresh, count);
        store(step[kRecurrent] + i, term(kNew), count);
        store(step[kState] + i, fresh + update * (load(previous + i, count) - fresh), count);
      });
    }
  }

  // Backward of `advance`, but for the product. `grad_states` holds only the columns in question.
  void retreat(int64_t branch, int64_t first, const Matrix<A> grad_states, A* grad_words,
               T* grad_recurrent) const {
    const int64_t H = p.width, parent = tree.branch_nodes[branch];
    each_vector<A>(grad_states.columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
      const int64_t column = first + i;
      const Vec<A> previous = saved(kState).load(parent, column, count);
      Vec<A> totals[kGates] = {}, carried = {};
      for (int64_t node = tree.children[branch]; node < tree.children[branch + 1]; ++node) {
        const auto step = matrix<T>(p.steps, Gru::saved, H, node);
        const Vec<A> reset = step.load(kReset, column, count),
                     fresh = step.load(kNew, column, count);
        const Vec<A> update = step.load(kUpdate, column, count);
        const Vec<A> grad = grad_states.load(node, i, count);
        const Vec<A> to_new = grad * (1 - update) * (1 - fresh * fresh);
        const Vec<A> to_update = grad * (previous - fresh) * update * (1 - update);
        const Vec<A> to_reset = to_new * step.load(kRecurrent, column, count) * reset * (1 - reset);
        const auto word = matrix<A>(grad_words, kGates, H, tree.words[node]);
        add_to(word[kReset] + column, to_reset, count);
        add_to(word[kUpdate] + column, to_update, count);
        add_to(word[kNew] + column, to_new, count);
        totals[kReset] += to_reset, totals[kUpdate] += to_update, totals[kNew] += to_new * reset;
        carried += grad * update;
      }
      add_to(grad_states[parent] + i, carried, count);
      unrolled<kGates>(
          [&](auto g) RSVQA_LAMBDA { store(grad_recurrent + g * H + column, totals[g], count); });
    });
  }
};

template <class T>
void forward(const Gru& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const int64_t H = p.width;
  Scratch shared;
  const Steps<T> steps{p, context, PrefixTree(p, shared)};
  const PrefixTree& tree = steps.tree;
  const Matrix<T> states = steps.saved(kState);
  fill(static_cast<T*>(p.steps), Gru::saved * H, 0);

  Right<W> weights[kGates];
  for (auto& weight : weights) weight = Right<W>::take(shared, H, H);
  steps.by_columns([&](int64_t first, int64_t columns) {
    for (int g = 0; g < kGates; ++g) {
      pack_transposed(matrix<A>(p.weight, H, H, g).some_rows(first, columns),
                      weights[g].some_columns(first, columns));
    }
  });

  for (int64_t level = 0; level < tree.levels; ++level) {
    steps.by_columns([&](int64_t first, int64_t columns) {
      const int64_t end = tree.level_starts[level + 1], block = 16 * kTileRows;
      for (int64_t start = tree.level_starts[level]; start < end; start += block) {
        Scratch scratch;
        const int64_t count = min(block, end - start);
        const auto previous = left<W>(scratch, gathered(states, tree.branch_nodes + start, count));
        const Tile<A> terms(scratch, count, kGates * kPanel<W>);
        for (int64_t c = first; c < first + columns; c += kPanel<W>) {
          for (int g = 0; g < kGates; ++g) {
            multiply(previous, weights[g].some_columns(c, kPanel<W>),
                     terms.some_columns(g * kPanel<W>, kPanel<W>),
                     {.offsets = static_cast<const A*>(p.bias) + g * H + c});
          }
          for (int64_t b = 0; b < count; ++b) {
            steps.advance(start + b, {terms[b], kGates, min(kPanel<W>, H - c), kPanel<W>}, c);
          }
        }
      }
    });
  }
  copy(gathered(states, tree.ends, p.questions), matrix<T>(p.output, p.questions, H));
}

template <class T>
void backward(const Gru& p, Context& context) {
  using A = Sum<T>;
  using W = Word<T>;
  const int64_t H = p.width;
  Scratch shared;
  const Steps<T> steps{p, context, PrefixTree(p, shared)};
  const PrefixTree& tree = steps.tree;
  const auto weight = Right<W>::take(shared, kGates * H, H);
  const Tile<A> grad_states(shared, tree.nodes, H);
  const auto grad_words = matrix<A>(shared.zeros<A>(p.words * kGates * H), p.words, kGates * H);
  // A last row of zeros in each keeps the last product's depth above 0 when there is no word.
  const auto with_zero_row = [&](int64_t columns) {
    const auto rows =
        matrix<T>(shared.take<T>((tree.branches + 1) * columns), tree.branches + 1, columns);
    fill(rows[tree.branches], columns, 0);
    return rows;
  };
  const Matrix<T> grad_terms = with_zero_row(kGates * H), previous = with_zero_row(H);

  steps.by_columns([&](int64_t first, int64_t columns) {
    pack(matrix<A>(p.weight, kGates * H, H).some_columns(first, columns),
         weight.some_columns(first, columns));
    copy(gathered(steps.saved(kState).some_columns(first, columns), tree.branch_nodes,
                  tree.branches),
         previous.some_columns(first, columns));
    const auto grads = matrix<T>(p.grad_output, p.questions, H).some_columns(first, columns);
    for (int64_t node = 0; node < tree.nodes; ++node) fill(grad_states[node] + first, columns, 0);
    for (int64_t q = 0; q < p.questions; ++q) {
      each_vector<A>(columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
        add_to(grad_states[tree.ends[q]] + first + i, grads.load(q, i, count));
      });
    }
  });

  // The product of one level needs every thread's gates, so it opens the next level's turn.
  for (int64_t level = tree.levels; level > 0; --level) {
    steps.by_columns([&](int64_t first, int64_t columns) {
      const Matrix<A> grads = grad_states.some_columns(first, columns);
      const int64_t start = tree.level_starts[level];
      if (level < tree.levels) {
        Scratch scratch;
        const Tile<A> passed(scratch, tree.level_starts[level + 1] - start, columns);
        multiply(left<W>(scratch, grad_terms.some_rows(start, passed.rows)),
                 weight.some_columns(first, columns), passed);
        for (int64_t b = 0; b < passed.rows; ++b) {
          each_vector<A>(columns, [&](int64_t i, auto count) RSVQA_LAMBDA {
            add_to(grads[tree.branch_nodes[start + b]] + i, passed.load(b, i, count));
          });
        }
      }
      for (int64_t b = tree.level_starts[level - 1]; b < start; ++b) {
        steps.retreat(b, first, grads, grad_words.data, grad_terms[b]);
      }
    });
  }

  copy(grad_words, matrix<T>(p.grad_word_gates, p.words, kGates * H));
  sum_rows(grad_terms, static_cast<A*>(p.grad_bias));
  large_product<W>(context, transposed(grad_terms), as_is(previous),
                   matrix<A>(p.grad_weight, kGates * H, H));
}

}  // namespace

constinit const Kernel<Gru> gru = {RSVQA_BY_DTYPE(forward), RSVQA_BY_DTYPE(backward)};

}  // namespace rsvqa::RSVQA_ISA
