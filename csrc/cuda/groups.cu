// A stable sort of questions by image. A training batch takes one launch, which ranks each question
// against all others. Anything longer takes a radix sort, so that the time stays linear.
// Floor: 16 bytes per question; the radix sort moves about 40 for each 8 bits of `images`.
#include <algorithm>
#include <utility>

#include "cuda/groups.cuh"
#include "cuda/reduce.cuh"

namespace rsvqa::cuda {
namespace {

constexpr int kFew = 1024, kRankLanes = 8;
constexpr int kDigits = kThreads;  // thread d keeps the books of digit d

// Questions out of range sort last.
RSVQA_DEVICE int64_t key_of(const Grouping& grouping, int64_t question) {
  const int64_t image = image_of(grouping, question);
  return image < 0 ? grouping.images : image;
}

// The t-th run of lanes places question t and finds the start of image t.
RSVQA_KERNEL rank_questions(Grouping grouping, Groups groups) {
  const int64_t t = thread_number() / kRankLanes;
  const int lane = threadIdx.x % kRankLanes;
  const int64_t mine = t < grouping.questions ? key_of(grouping, t) : 0;
  int rank = 0, start = 0;
#pragma unroll 4
  for (int other = lane; other < grouping.questions; other += kRankLanes) {
    const int64_t key = key_of(grouping, other);
    rank += key < mine + (other < t);
    start += key < t;
  }
  rank = lane_sum(rank, kRankLanes), start = lane_sum(start, kRankLanes);
  if (lane == 0 && t < grouping.questions) groups.members[rank] = t;
  if (lane == 0 && t <= grouping.images) groups.starts[t] = start;
}

// One digit's pass. Each block takes `share` consecutive places of the order so far.
struct Pass {
  Grouping grouping;
  Groups order;
  int64_t share;
  int shift;
  unsigned* counts;  // (blocks, kDigits)

  RSVQA_DEVICE int64_t begin() const { return blockIdx.x * share; }
  RSVQA_DEVICE int64_t end() const { return smaller(begin() + share, grouping.questions); }
  RSVQA_DEVICE int digit(int64_t place) const {
    return (key_of(grouping, order.member(place)) >> shift) % kDigits;
  }
};

using Counts = unsigned[kDigits];

RSVQA_KERNEL count_digits(Pass pass) {
  Counts& counts = shared<Counts>();
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int64_t place = pass.begin() + threadIdx.x; place < pass.end(); place += kThreads) {
    atomicAdd(&counts[pass.digit(place)], 1u);
  }
  __syncthreads();
  pass.counts[thread_number()] = counts[threadIdx.x];
}

struct Books {
  int64_t totals[kDigits];
  int64_t places[kWarps][kDigits];
  Counts counts[kWarps];
};

RSVQA_KERNEL move_by_digit(Pass pass, int64_t* members) {
  Books& books = shared<Books>();
  const unsigned t = threadIdx.x, warp = t / 32;

  // `next` follows all smaller digits, and this digit in all earlier blocks.
  int64_t next = 0, total = 0;
  for (unsigned block = 0; block < gridDim.x; ++block) {
    if (block == blockIdx.x) next = total;
    total += pass.counts[block * kDigits + t];
  }
  books.totals[t] = total;
  for (Counts& counts : books.counts) counts[t] = 0;
  __syncthreads();
  for (unsigned digit = 0; digit < t; ++digit) next += books.totals[digit];

  for (int64_t first = pass.begin(); first < pass.end(); first += kThreads) {
    const int digit = first + t < pass.end() ? pass.digit(first + t) : -1;
    const unsigned peers = __match_any_sync(kAllLanes, digit);
    const int rank = __popc(peers & ((1u << t % 32) - 1));
    if (digit >= 0 && rank == 0) books.counts[warp][digit] = __popc(peers);
    __syncthreads();
    for (int w = 0; w < kWarps; ++w) {
      books.places[w][t] = next;
      next += books.counts[w][t];
      books.counts[w][t] = 0;
    }
    __syncthreads();
    if (digit >= 0) members[books.places[warp][digit] + rank] = pass.order.member(first + t);
  }
}

RSVQA_KERNEL find_starts(Grouping grouping, Groups groups) {
  const int64_t image = thread_number();
  if (image > grouping.images) return;
  int64_t low = 0, high = grouping.questions;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (key_of(grouping, groups.members[middle]) < image) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  groups.starts[image] = low;
}

int64_t* radix_sort(Context& context, const Grouping& grouping) {
  const int64_t blocks = slices_to_fill(1, ceil_div(grouping.questions, 2 * kThreads));
  Pass pass{grouping,
            {},
            ceil_div(grouping.questions, blocks),
            0,
            scratch<unsigned>(context, blocks * kDigits)};
  for (int64_t* members = nullptr; grouping.images >> pass.shift; pass.shift += 8) {
    if (!members) members = scratch<int64_t>(context, grouping.questions);
    launch<Counts>(context, count_digits, blocks, pass);
    launch<Books>(context, move_by_digit, blocks, pass, members);
    std::swap(pass.order.members, members);
  }
  return pass.order.members;
}

}  // namespace

Groups group(Context& context, const Grouping& grouping) {
  if (!grouping.index) return {};
  Groups groups{scratch<int64_t>(context, grouping.images + 1), nullptr};
  const int64_t places = std::max(grouping.questions, grouping.images + 1);
  if (places <= kFew) {
    groups.members = scratch<int64_t>(context, grouping.questions);
    launch(context, rank_questions, blocks_for(places * kRankLanes), grouping, groups);
  } else {
    groups.members = radix_sort(context, grouping);
    launch(context, find_starts, blocks_for(grouping.images + 1), grouping, groups);
  }
  return groups;
}

}  // namespace rsvqa::cuda
