#include "ops/backends.h"

#include <dlfcn.h>

#include <stdexcept>

#include "cpu/isa.h"

namespace rsvqa {
namespace {

template <class Function>
Function find(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_NOW);
  void* found = handle ? dlsym(handle, symbol) : nullptr;
  if (!found) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function>(found);
}

}  // namespace

Backends& backends() {
  static Backends current{cpu_backends().back()};
  return current;
}

void load_backend(const std::string& device, const std::string& path) {
  const Backend* loaded = find<decltype(&rsvqa_backend)>(path.c_str(), "rsvqa_backend")();
  if (device == "cuda") {
    // Looked up, not linked, so that one binary also loads beside a CPU build of torch.
    backends().current_cuda_stream = find<decltype(Backends::current_cuda_stream)>(
        "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  }
  (device == "cuda" ? backends().cuda : backends().cpu) = loaded;
}

}  // namespace rsvqa
