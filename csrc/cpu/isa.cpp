#include "cpu/isa.h"

namespace rsvqa {

#define RSVQA_DECLARE(isa)  \
  namespace isa {           \
  const Backend* backend(); \
  }
RSVQA_DECLARE(baseline)
RSVQA_DECLARE(avx2)
RSVQA_DECLARE(avx512)
RSVQA_DECLARE(avx512_bf16)
RSVQA_DECLARE(neon)

#if defined(__x86_64__)

std::vector<const Backend*> cpu_backends() {
  std::vector<const Backend*> found = {baseline::backend()};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back(avx2::backend());
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return found;
  }
  found.push_back(avx512::backend());
  if (__builtin_cpu_supports("avx512bf16")) found.push_back(avx512_bf16::backend());
  return found;
}

bool cpu_prefers_own_linear() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
}

#else

std::vector<const Backend*> cpu_backends() {
#ifdef __aarch64__
  return {neon::backend()};
#else
  return {baseline::backend()};
#endif
}

bool cpu_prefers_own_linear() { return false; }

#endif

}  // namespace rsvqa
