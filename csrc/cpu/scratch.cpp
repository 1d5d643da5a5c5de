#include "cpu/scratch.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <vector>

namespace rsvqa {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kMostKept = 64 << 20;  // bytes per thread

struct Release {
  void operator()(char* block) const { operator delete(block, std::align_val_t(kAlignment)); }
};
using Block = std::unique_ptr<char, Release>;

Block allocate(int64_t bytes) {
  return Block(static_cast<char*>(operator new(bytes, std::align_val_t(kAlignment))));
}

std::atomic<int64_t> peak_of_all, measurement;

}  // namespace

struct Stack {
  Block kept;
  std::vector<Block> overflows;  // what did not fit; `kept` grows to hold it in the next call
  int64_t capacity = 0, used = 0, wanted = 0;
  int64_t peak = 0, peak_measurement = 0;
};

Scratch::Scratch() {
  thread_local Stack stack;
  stack_ = &stack;
  if (stack.used == 0 && stack.wanted > stack.capacity) {
    stack.kept = allocate(stack.wanted);
    stack.capacity = stack.wanted;
  }
  used_ = stack.used;
  overflows_ = stack.overflows.size();
}

Scratch::~Scratch() {
  stack_->used = used_;
  stack_->overflows.resize(overflows_);
}

void* Scratch::take_bytes(int64_t bytes) {
  Stack& stack = *stack_;
  const int64_t start = stack.used;
  stack.used += (bytes / kAlignment + 1) * kAlignment;

  if (stack.peak_measurement != measurement) stack.peak = 0, stack.peak_measurement = measurement;
  if (stack.used > stack.peak) peak_of_all += stack.used - stack.peak, stack.peak = stack.used;

  if (stack.used <= stack.capacity) return stack.kept.get() + start;
  stack.wanted = std::max(stack.wanted, std::min(stack.used, kMostKept));
  return stack.overflows.emplace_back(allocate(bytes)).get();
}

int64_t scratch_peak() {
  ++measurement;
  return peak_of_all.exchange(0);
}

}  // namespace rsvqa
