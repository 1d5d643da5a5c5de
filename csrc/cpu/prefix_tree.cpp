#include "cpu/prefix_tree.h"

#include <algorithm>
#include <numeric>

namespace rsvqa {

PrefixTree::PrefixTree(const Gru& p, Scratch& scratch) : nodes(1), branches(0), levels(0) {
  const int64_t most = std::accumulate(p.lengths, p.lengths + p.questions, int64_t(1));
  words = scratch.take<int64_t>(most);
  branch_nodes = scratch.take<int64_t>(most);
  children = scratch.take<int64_t>(most);
  level_starts = scratch.zeros<int64_t>(p.positions + 1);
  ends = scratch.zeros<int64_t>(p.questions);

  const auto tokens = [&](int64_t question) { return p.tokens + question * p.positions; };
  int64_t *unfinished = scratch.take<int64_t>(p.questions), *end = unfinished + p.questions;
  std::iota(unfinished, end, 0);
  std::sort(unfinished, end, [&](int64_t a, int64_t b) {
    return std::lexicographical_compare(tokens(a), tokens(a) + p.lengths[a], tokens(b),
                                        tokens(b) + p.lengths[b]);
  });

  while (true) {
    end = std::remove_if(unfinished, end, [&](int64_t q) { return p.lengths[q] == levels; });
    if (end == unfinished) break;
    for (const int64_t* q = unfinished; q != end; ++q) {
      const int64_t parent = ends[*q], word = tokens(*q)[levels];
      const bool new_branch = branches == 0 || branch_nodes[branches - 1] != parent;
      if (new_branch) branch_nodes[branches] = parent, children[branches++] = nodes;
      if (new_branch || words[nodes - 1] != word) words[nodes++] = word;
      ends[*q] = nodes - 1;
    }
    level_starts[++levels] = branches;
  }
  children[branches] = nodes;
}

}  // namespace rsvqa
