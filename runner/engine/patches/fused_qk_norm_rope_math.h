#pragma once

// What the CPU's and the GPU's kernel for an attention's entry share. NVRTC compiles this file too, and has
// no standard library, so it includes nothing.

#ifdef __CUDACC__
#define LOCKSTEP_IN_KERNEL __device__ __forceinline__
#else
#define LOCKSTEP_IN_KERNEL [[gnu::always_inline]] inline
#endif

namespace lockstep::entry {

using Index = long long;

// A tensor of [samples, tokens, heads, channels], with its strides in elements.
struct View {
  void* data;
  Index sample;
  Index token;
  Index head;
  // 1, except in a rotary table.
  Index channel;
};

struct Place {
  Index sample;
  Index token;
  Index head;
};

// The queries or the keys.
struct Normed {
  View from;
  View to;
  // Where they go between the norm and the rotation. Its data is null unless that is tapped.
  View tapped;
  const void* weight;
  double epsilon;
};

// One stream's work.
struct Rows {
  Normed queries;
  Normed keys;
  View values_from;
  View values_to;
  View cos;
  View sin;
  Index samples;
  Index tokens;
  Index heads;
};

template <typename T>
struct Widened {
  using Type = float;
};
template <>
struct Widened<double> {
  using Type = double;
};
template <typename T>
using Wide = typename Widened<T>::Type;  // NOLINT(readability-redundant-typename): NVRTC takes C++17.

template <typename T>
struct Pair {
  T first;
  T second;
};

LOCKSTEP_IN_KERNEL Index offset_of(const View& view, const Place& place) {
  return (place.sample * view.sample) + (place.token * view.token) + (place.head * view.head);
}

template <typename T>
LOCKSTEP_IN_KERNEL T* row_at(const View& view, const Place& place) {
  return static_cast<T*>(view.data) + offset_of(view, place);
}

// The steps below round wherever the plain layers do, so that the two differ only in the order of one sum.

template <typename T>
LOCKSTEP_IN_KERNEL Wide<T> rounded(Wide<T> value) {
  return static_cast<Wide<T>>(static_cast<T>(value));
}

template <typename T, bool kRoundsTwice>
LOCKSTEP_IN_KERNEL Wide<T> normalised(Wide<T> value, Wide<T> scale, Wide<T> weight) {
  return rounded<T>((kRoundsTwice ? rounded<T>(value * scale) : value * scale) * weight);
}

// As rotate_neighbours().
template <typename T>
LOCKSTEP_IN_KERNEL Pair<Wide<T>> turned_wide(Pair<Wide<T>> x, Wide<T> cos, Wide<T> sin) {
  return {(x.first * cos) - (x.second * sin), (x.second * cos) + (x.first * sin)};
}

// As rotate_halves(). `cos` and `sin` are rounded already.
template <typename T>
LOCKSTEP_IN_KERNEL Pair<Wide<T>> turned_narrow(Pair<Wide<T>> x, Wide<T> cos, Wide<T> sin) {
  return {rounded<T>(x.first * cos) - rounded<T>(x.second * sin),
          rounded<T>(x.second * cos) + rounded<T>(x.first * sin)};
}

}  // namespace lockstep::entry
