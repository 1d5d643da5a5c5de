#pragma once

#include <cstdint>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  // Rounds to nearest, ties to even.
  __nv_bfloat16(float value) {
    const auto word = __builtin_bit_cast(uint32_t, value);
    bits_ = value != value ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};
