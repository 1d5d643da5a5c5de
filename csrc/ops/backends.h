// Which library of kernels serves each kind of device.
#pragma once

#include <string>

#include "common/backend.h"

namespace rsvqa {

struct Backends {
  const Backend* cpu;
  const Backend* cuda = nullptr;
  int32_t (*current_cuda_stream)(int32_t device, void** stream) = nullptr;
};

// Starts with the fastest CPU kernels that this machine can run, and none for CUDA.
Backends& backends();

// Serves `device`, "cpu" or "cuda", from the shared library at `path`.
void load_backend(const std::string& device, const std::string& path);

}  // namespace rsvqa
