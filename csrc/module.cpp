// rsvqa_ext._C: facts about the build, and the choice of kernels. Importing it registers the ops.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/isa.h"
#include "cpu/scratch.h"
#include "ops/backends.h"

namespace rsvqa {
namespace {

std::vector<std::string> cpu_isas() {
  std::vector<std::string> names;
  for (const Backend* backend : cpu_backends()) names.emplace_back(backend->name);
  return names;
}

void use_cpu_isa(size_t number) { backends().cpu = cpu_backends().at(number); }

std::optional<std::string> backend_name(const std::string& device) {
  const Backend* backend = device == "cuda" ? backends().cuda : backends().cpu;
  return backend ? std::optional(backend->name) : std::nullopt;
}

}  // namespace
}  // namespace rsvqa

PYBIND11_MODULE(_C, module) {
  using namespace rsvqa;
  module.attr("built_with_cuda") = bool(RSVQA_BUILT_WITH_CUDA);
  module.attr("compiler") = RSVQA_COMPILER;
  module.attr("prefers_own_linear") = cpu_prefers_own_linear();
  module.def("cpu_isas", cpu_isas);
  module.def("use_cpu_isa", use_cpu_isa);
  module.def("load_backend", load_backend);
  module.def("backend_name", backend_name);
  module.def("scratch_peak", scratch_peak);
}
