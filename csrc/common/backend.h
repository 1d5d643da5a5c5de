// The boundary between the ops layer, which knows torch, and a library of kernels, which does not.
#pragma once

#include "common/params.h"

namespace rsvqa {

// What torch lends to a kernel for one call.
class Context {
 public:
  // Uninitialised memory on the tensors' device, aligned to 64 bytes. It stays valid for all the
  // work that this call puts on `stream`.
  virtual void* allocate(int64_t bytes) = 0;
  // Runs task(0, state) ... task(count - 1, state) on torch's CPU threads, and waits for them.
  virtual void run(int64_t count, void (*task)(int64_t, const void*), const void* state) = 0;

  int64_t threads = 1;
  void* stream = nullptr;  // torch's current cudaStream_t; the tensors' device is current

 protected:
  ~Context() = default;
};

// Reports failure by throwing a std::exception.
template <class Params>
struct Kernel {
  void (*forward)(const Params&, Context&);
  void (*backward)(const Params&, Context&);
};

struct Backend {
  const char* name;  // the instruction set, or the CUDA architectures separated by spaces
  bool float16;      // whether the kernels take it
  bool host_checks;  // whether the ops layer reads indices and refuses those out of range

  Kernel<Sampling> affine_sample, affine_pool;
  Kernel<CrossModal> cross_modal_attention;
  Kernel<Locator> locate_crops;
  Kernel<Attention> attention;
  Kernel<Loss> weighted_loss;
  Kernel<ResidualNorm> residual_layer_norm;
  Kernel<Gru> gru = {};  // on a GPU, cuDNN and cuBLAS do these two
  Kernel<Linear> linear = {};
};

}  // namespace rsvqa

// The one symbol that a separately loaded library of kernels exports.
extern "C" __attribute__((visibility("default"))) const rsvqa::Backend* rsvqa_backend();
