#pragma once

struct __half {
  __half() = default;
  __half(float value) : value_(static_cast<_Float16>(value)) {}
  operator float() const { return value_; }

 private:
  _Float16 value_;
};
