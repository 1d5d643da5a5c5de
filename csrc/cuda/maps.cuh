// A stack of feature maps in either layout, of which a thread takes one bundle of channels.
#pragma once

#include "cuda/vector.cuh"

namespace rsvqa::cuda {

struct Place {
  int64_t map, pixel, channel;
};

// A bundle is one 16-byte access when channels come last. Otherwise its channels are read one by
// one, and it is neighbouring threads that read neighbouring addresses.
template <class T>
struct Maps {
  using Element = std::remove_const_t<T>;
  using Bundle = Vector<Sum<T>, kWidth<T>>;

  T* data;
  int64_t pixels, channels;
  bool channels_last;

  __host__ __device__ int64_t bundles() const { return ceil_div(channels, kWidth<T>); }
  __host__ __device__ int64_t places() const { return pixels * bundles(); }  // in each map

  // Counts through all maps in the order of memory.
  RSVQA_DEVICE Place place(int64_t number) const {
    Coordinates at{number};
    const int64_t fast = at.next(channels_last ? bundles() : pixels);
    const int64_t slow = at.next(channels_last ? pixels : bundles());
    return {at.rest, channels_last ? slow : fast, (channels_last ? fast : slow) * kWidth<T>};
  }

  RSVQA_DEVICE Bundle read(int64_t map, int64_t pixel, int64_t channel) const {
    if (channels_last) return load_sums<kWidth<T>>(row(map, pixel), channel, channels);
    const Inside<kWidth<T>> inside(channel, channels);
    const T* first = plane(map, channel) + pixel;
    Bundle bundle{};
    for (int i = 0; i < kWidth<T>; ++i) {
      if (inside(i)) bundle[i] = Sum<T>(first[i * pixels]);
    }
    return bundle;
  }

  RSVQA_DEVICE void write(const Place& at, const Bundle& bundle) const {
    if (channels_last) return store(row(at.map, at.pixel), at.channel, channels, bundle);
    const Inside<kWidth<T>> inside(at.channel, channels);
    T* first = plane(at.map, at.channel) + at.pixel;
    for (int i = 0; i < kWidth<T>; ++i) {
      if (inside(i)) first[i * pixels] = Element(bundle[i]);
    }
  }

  RSVQA_DEVICE T* row(int64_t map, int64_t pixel) const {
    return data + (map * pixels + pixel) * channels;
  }
  RSVQA_DEVICE T* plane(int64_t map, int64_t channel) const {
    return data + (map * channels + channel) * pixels;
  }
};

}  // namespace rsvqa::cuda
