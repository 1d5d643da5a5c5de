#pragma once

#include <vector>

#include "common/backend.h"

namespace rsvqa {

// The builds of the CPU kernels that this machine can run, slowest first.
std::vector<const Backend*> cpu_backends();

// Whether `linear` is expected to beat torch's own product here. That is on AMD's processors with
// AVX-512, which MKL leaves unused.
bool cpu_prefers_own_linear();

}  // namespace rsvqa
