// The distinct prefixes of a batch of questions, as a tree whose root is the empty prefix.
#pragma once

#include "common/params.h"
#include "cpu/scratch.h"

namespace rsvqa {

// Nodes are numbered by length, with siblings side by side. A branch is a node with children.
struct PrefixTree {
  int64_t nodes, branches, levels;
  int64_t* words;         // (nodes): the prefix's last token
  int64_t* branch_nodes;  // (branches)
  int64_t* children;      // (branches + 1): each branch's first child
  int64_t* level_starts;  // (levels + 1): the first branch of each length
  int64_t* ends;          // (questions): the node that is the whole question

  PrefixTree(const Gru& p, Scratch& scratch);
};

}  // namespace rsvqa
