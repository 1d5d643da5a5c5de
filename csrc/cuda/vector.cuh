// Reading and writing 16 bytes at a time, wherever the address allows it.
#pragma once

#include <string.h>

#include "cuda/launch.cuh"

namespace rsvqa::cuda {

// Elements in 16 bytes.
template <class T>
constexpr int kWidth = 16 / sizeof(T);

template <class T, int N = kWidth<T>>
struct alignas(smaller(16, N * sizeof(T))) Vector {
  T elements[N];

  RSVQA_DEVICE T& operator[](int i) { return elements[i]; }
  RSVQA_DEVICE const T& operator[](int i) const { return elements[i]; }
};

template <class To, class From, int N>
RSVQA_DEVICE Vector<To, N> convert(const Vector<From, N>& from) {
  Vector<To, N> to;
  for (int i = 0; i < N; ++i) to[i] = To(from[i]);
  return to;
}

// Whether 0 <= i < size, in one comparison.
RSVQA_DEVICE bool within(int64_t i, int64_t size) { return uint64_t(i) < uint64_t(size); }

// Which of the N elements from `column` on lie in [0, columns), at one instruction each.
template <int N>
struct Inside {
  unsigned bits;

  RSVQA_DEVICE Inside(int64_t column, int64_t columns)
      : bits(first(columns - column) & ~first(-column)) {}
  RSVQA_DEVICE bool operator()(int i) const { return bits >> i & 1; }

  static RSVQA_DEVICE unsigned first(int64_t count) {
    return count > 0 ? (1u << smaller(count, N)) - 1 : 0;
  }
};

template <int N, class T>
RSVQA_DEVICE bool is_whole(const T* row, int64_t column, int64_t columns) {
  return column >= 0 && column + N <= columns &&
         reinterpret_cast<uintptr_t>(row + column) % alignof(Vector<T, N>) == 0;
}

// The same bits as whole registers. Moved as themselves, 16-bit elements are unpacked one by one,
// which makes a thread wait for its load at once.
template <class T, int N>
using Words = Vector<std::conditional_t<sizeof(T) == 2 && N % 2 == 0, uint32_t, T>,
                     sizeof(T) == 2 && N % 2 == 0 ? N / 2 : N>;

template <class To, class From>
RSVQA_DEVICE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T, int N>
RSVQA_DEVICE void store_whole(T* aligned, const Vector<T, N>& vector) {
  *reinterpret_cast<Words<T, N>*>(aligned) = same_bits<Words<T, N>>(vector);
}

// N elements of a row, from `column` on. Those outside [0, columns) are zero.
template <int N, class T>
RSVQA_DEVICE Vector<T, N> load(const T* row, int64_t column, int64_t columns) {
  Words<T, N> words;
  if (is_whole<N>(row, column, columns)) {
    words = *reinterpret_cast<const Words<T, N>*>(row + column);
  } else {
    const Inside<N> inside(column, columns);
    Vector<T, N> vector{};
    for (int i = 0; i < N; ++i) {
      if (inside(i)) vector[i] = row[column + i];
    }
    words = same_bits<Words<T, N>>(vector);
  }
  return same_bits<Vector<T, N>>(words);
}

template <int N, class T>
RSVQA_DEVICE Vector<Sum<T>, N> load_sums(const T* row, int64_t column, int64_t columns) {
  return convert<Sum<T>>(load<N>(row, column, columns));
}

// Rounds to T, and leaves out the elements outside [0, columns).
template <class T, class From, int N>
RSVQA_DEVICE void store(T* row, int64_t column, int64_t columns, const Vector<From, N>& from) {
  const Vector<T, N> vector = convert<T>(from);
  if (is_whole<N>(row, column, columns)) return store_whole(row + column, vector);
  const Inside<N> inside(column, columns);
  for (int i = 0; i < N; ++i) {
    if (inside(i)) row[column + i] = vector[i];
  }
}

template <class A, int N>
RSVQA_DEVICE void add_scaled(Vector<A, N>& sums, A factor, const Vector<A, N>& vector) {
  for (int i = 0; i < N; ++i) sums[i] += factor * vector[i];
}

template <class A, int N>
RSVQA_DEVICE Vector<A, N> scaled(Vector<A, N> vector, A factor) {
  for (int i = 0; i < N; ++i) vector[i] *= factor;
  return vector;
}

template <class A, int N>
RSVQA_DEVICE A total(const Vector<A, N>& vector) {
  A sum = 0;
  for (int i = 0; i < N; ++i) sum += vector[i];
  return sum;
}

template <class A, int N>
RSVQA_DEVICE A dot(const Vector<A, N>& a, const Vector<A, N>& b) {
  A sum = 0;
  for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace rsvqa::cuda
