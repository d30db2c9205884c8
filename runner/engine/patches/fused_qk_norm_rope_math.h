// The types and arithmetic that the CPU and GPU kernels for fused QK-norm and RoPE share. NVRTC compiles this
// file too and has no standard library, so the file must include nothing.
#pragma once

#ifdef __CUDACC__
#define LOCKSTEP_IN_KERNEL __device__ __forceinline__
#else
#define LOCKSTEP_IN_KERNEL [[gnu::always_inline]] inline
#endif

namespace lockstep::qk_norm_rope {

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

// The buffers and norm parameters of the queries, or of the keys.
struct Normed {
  View from;
  View to;
  // The output after the norm and before the rotation. Its `data` is null unless the norm is tapped.
  View tapped;
  const void* weight;
  double epsilon;
};

// The kernel's arguments for one stream.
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

// These steps round wherever the unfused layers do, so the results differ only by the order of one sum.

template <typename T>
LOCKSTEP_IN_KERNEL Wide<T> rounded(Wide<T> value) {
  return static_cast<Wide<T>>(static_cast<T>(value));
}

template <typename T, bool kRoundsTwice>
LOCKSTEP_IN_KERNEL Wide<T> normalised(Wide<T> value, Wide<T> scale, Wide<T> weight) {
  return rounded<T>((kRoundsTwice ? rounded<T>(value * scale) : value * scale) * weight);
}

// The arithmetic of rotate_neighbours().
template <typename T>
LOCKSTEP_IN_KERNEL Pair<Wide<T>> rotated_wide(Pair<Wide<T>> x, Wide<T> cos, Wide<T> sin) {
  return {(x.first * cos) - (x.second * sin), (x.second * cos) + (x.first * sin)};
}

// The arithmetic of rotate_halves(). `cos` and `sin` are already rounded to T.
template <typename T>
LOCKSTEP_IN_KERNEL Pair<Wide<T>> rotated_narrow(Pair<Wide<T>> x, Wide<T> cos, Wide<T> sin) {
  return {rounded<T>(x.first * cos) - rounded<T>(x.second * sin),
          rounded<T>(x.second * cos) + rounded<T>(x.first * sin)};
}

}  // namespace lockstep::qk_norm_rope
