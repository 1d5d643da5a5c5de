// Runs a kernel's threads as fibers, one block after another.
//
// Each warp runs alone until it reaches a block barrier, and each lane until it needs its warp.
// That is the schedule on which a missing barrier does most harm. RSVQA_WARP_ORDER=descending
// reverses lanes, warps and blocks, which turns every read-after-write race into its opposite.
//
// This file is compiled without the sanitizers, which would take a switch of stacks for a fault.
#include <cuda_runtime.h>
#include <mma.h>
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t kSharedLimit = 48 << 10;

namespace rsvqa::cuda {
// What the kernels declare as `extern __shared__`. All beyond a launch's share is poisoned.
alignas(128) unsigned char shared_bytes[2 * kSharedLimit];
}  // namespace rsvqa::cuda

namespace emulation {
namespace {

enum class State { kRunning, kAtWarp, kAtBarrier, kDone };

struct Fiber {
  void* registers[5];
  bool started;
  State state;
  int exchanges;
  alignas(16) char stack[128 << 10];
};

Fiber fibers[1024];
void* scheduler[5];
void (*thread_body)(const void*);
const void* thread_state;
// Two sets in turn, since a lane may make its next offer before the others have read this one.
Offer offers[2][32];

// swapcontext would cost a system call for each switch. `noipa` keeps callers from assuming that
// any register outlives one.
[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void suspend(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!__builtin_setjmp(fiber.registers)) jump(scheduler);
}

void serve() {
  for (;;) {
    thread_body(thread_state);
    suspend(State::kDone);
  }
}

[[gnu::noipa]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_flags = 0, .ss_size = sizeof fiber.stack};
  makecontext(&context, serve, 0);
  fiber.started = true;
  setcontext(&context);
}

[[gnu::noipa]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  fibers[thread].started ? jump(fibers[thread].registers) : start(fibers[thread]);
}

unsigned in_order(unsigned i, unsigned count) {
  static const char* const order = std::getenv("RSVQA_WARP_ORDER");
  static const bool descending = order && std::string_view(order) == "descending";
  return descending ? count - 1 - i : i;
}

State run_warp(unsigned warp) {
  Fiber* lanes = fibers + warp * 32;
  do {
    for (unsigned i = 0; i < 32; ++i) resume(warp * 32 + in_order(i, 32));
    for (unsigned i = 1; i < 32; ++i) {
      require(lanes[i].state == lanes[0].state, "all lanes must reach a shuffle or a barrier");
    }
  } while (lanes[0].state == State::kAtWarp);
  return lanes[0].state;
}

void run_block() {
  const unsigned warps = blockDim.x / 32;
  for (unsigned done = 0; done < warps;) {
    for (unsigned i = 0; i < warps; ++i) done += run_warp(in_order(i, warps)) == State::kDone;
    require(done == 0 || done == warps, "all warps must reach a barrier");
  }
}

bool within_limits(const dim3& grid, const dim3& block) {
  return grid.x >= 1 && grid.x <= INT32_MAX && block.x >= 1 && block.x <= 1024;
}

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "emulated block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, rule);
  std::abort();
}

cudaError_t run(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* state) {
  static std::mutex device;
  const std::lock_guard lock(device);
  const size_t bytes = config.dynamicSmemBytes;
  gridDim = config.gridDim, blockDim = config.blockDim, thread_body = thread, thread_state = state;
  if (!within_limits(gridDim, blockDim)) return cudaErrorInvalidConfiguration;
  if (bytes > kSharedLimit) return cudaErrorInvalidValue;
  require(gridDim.y * gridDim.z * blockDim.y * blockDim.z == 1 && blockDim.x % 32 == 0,
          "only one-dimensional launches of whole warps are emulated");

  auto& shared = rsvqa::cuda::shared_bytes;
  __asan_poison_memory_region(shared, sizeof shared);
  __asan_unpoison_memory_region(shared, bytes);
  for (unsigned i = 0; i < gridDim.x; ++i) {
    blockIdx.x = in_order(i, gridDim.x);
    std::memset(shared, 0xff, bytes);  // NaN in every floating-point type
    run_block();
  }
  return cudaSuccess;
}

const Offer* exchange(unsigned mask, const void* offer, size_t bytes) {
  require(mask == ~0u, "only exchanges among a whole warp are emulated");
  Offer* set = offers[fibers[threadIdx.x].exchanges++ % 2];
  std::memcpy(&set[threadIdx.x % 32], offer, bytes);
  suspend(State::kAtWarp);
  return set;
}

void multiply_accumulate(float* sums, const float* a, const float* b) {
  static float left[256], right[256];
  Offer mine;
  for (int i = 0; i < 8; ++i) mine.words[i] = a[i], mine.words[8 + i] = b[i];
  const Offer* all = exchange(~0u, &mine, sizeof mine);
  const unsigned lane = threadIdx.x % 32;
  if (lane == in_order(0, 32)) {
    for (int i = 0; i < 256; ++i) {
      left[position(i / 8, i % 8)] = all[i / 8].words[i % 8];
      right[position(i / 8, i % 8)] = all[i / 8].words[8 + i % 8];
    }
  }
  for (int i = 0; i < 8; ++i) {
    const int row = position(lane, i) / 16, column = position(lane, i) % 16;
    for (int k = 0; k < 16; ++k) sums[i] += left[row * 16 + k] * right[k * 16 + column];
  }
}

}  // namespace emulation

void __syncthreads() { emulation::suspend(emulation::State::kAtBarrier); }

unsigned __match_any_sync(unsigned mask, int value) {
  const emulation::Offer* offers = emulation::exchange(mask, &value, sizeof value);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) {
    if (std::memcmp(&offers[lane], &value, sizeof value) == 0) peers |= 1u << lane;
  }
  return peers;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "invalid configuration argument";
}
