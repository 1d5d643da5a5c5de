// Working memory for kernels: a stack per thread that is kept between calls, because the page
// faults of a fresh allocation cost more than most of these kernels do.
#pragma once

#include "common/scalar.h"

namespace rsvqa {

// What is taken lives until this object dies. Take only from the thread's newest Scratch.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;

  // Uninitialised, and aligned to 64 bytes.
  template <class T>
  RSVQA_INLINE T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  template <class T>
  RSVQA_INLINE T* zeros(int64_t count) {
    return static_cast<T*>(__builtin_memset(take<T>(count), 0, count * sizeof(T)));
  }

 private:
  void* take_bytes(int64_t bytes);

  struct Stack* stack_;
  int64_t used_, overflows_;
};

// The most working memory that was in use since the last call, summed over threads.
int64_t scratch_peak();

}  // namespace rsvqa
