#pragma once

// The body of the ScaledScans. Everything here has internal linkage.

#include "compare/scaled_scan.h"
#include "compare/scan_lanes.h"

namespace lockstep {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// NOLINTBEGIN(misc-definitions-in-headers, *-avoid-c-arrays): std::array's functions are inline.

#ifdef __AVX512DQ__
using WideDoubles = DoublePairs;
#else
using WideDoubles = Doubles;
#endif
constexpr int kVectors = kScaledStep / kLanes<WideDoubles>;

// kScaledStep doubles.
struct Step {
  WideDoubles vectors[kVectors]{};

  template <typename Combine>
  double folded(Combine combine) const {
    return fold(combine(lanes_of(vectors[0], 0), lanes_of(vectors[kVectors - 1], 1)), combine);
  }
  double sum() const {
    return folded([](auto a, auto b) { return a + b; });
  }
  double maximum() const {
    return folded([](auto a, auto b) { return larger(a, b); });
  }
};

template <typename Loader>
auto load_ahead(const void* data, int64_t at) {
  const auto* element = static_cast<const Loader::Element*>(data) + at;
  __builtin_prefetch(element + 512);
  return Loader::load(element);
}

Floats load_floats(ScanInput input, int64_t at) {
  if (input.type == ScanType::float32) return load_ahead<FloatLoader>(input.data, at);
  return input.type == ScanType::bfloat16 ? load_ahead<BFloat16Loader>(input.data, at)
                                          : load_ahead<Float16Loader>(input.data, at);
}

Step load_step(ScanInput input, int64_t at) {
  if (input.type == ScanType::float64) {
    __builtin_prefetch(static_cast<const double*>(input.data) + at + 512);
    return load_lanes<Step>(static_cast<const double*>(input.data) + at);
  }
  const Floats floats = load_floats(input, at);
#ifdef __AVX512DQ__
  return {{_mm512_maskz_cvtps_pd(0xFF, floats)}};  // NOLINT(portability-simd-intrinsics)
#else
  return {{__builtin_convertvector(__builtin_shufflevector(floats, floats, 0, 1, 2, 3), Doubles),
           __builtin_convertvector(__builtin_shufflevector(floats, floats, 4, 5, 6, 7), Doubles)}};
#endif
}

[[gnu::flatten]] uint64_t scan_columns(ScanInput reference, int64_t size, double threshold, int64_t top,
                                       double* squares) {
  using Bits = uint64_t __attribute__((vector_size(sizeof(WideDoubles))));
  using Integers = MaskOf<WideDoubles>;
  Bits octaves{};
  for (int64_t at = 0; at < size; at += kScaledStep) {
    const Step values = load_step(reference, at);
#pragma GCC unroll 2
    for (int64_t i = 0; i < kVectors; ++i) {
      const WideDoubles any = magnitude(values.vectors[i]);
      const WideDoubles kept = masked(any, any < threshold);
      double* own = squares + at + (i * kLanes<WideDoubles>);
      const WideDoubles sums = load_lanes<WideDoubles>(own) + (kept * kept);
      __builtin_memcpy(own, &sums, sizeof sums);
      const Integers below = top - __builtin_bit_cast(Integers, __builtin_bit_cast(Bits, kept) >> 52U);
      octaves |= (Bits{} + 1) << __builtin_bit_cast(Bits, smaller(below, Integers{} + 63) & 63);
    }
  }
  uint64_t all = 0;
  for (int lane = 0; lane < kLanes<Bits>; ++lane) all |= octaves[lane];
  return all;
}

[[gnu::flatten]] RowSums scan_row(ScanInput reference, ScanInput variant, ScanInput oracle, int64_t size,
                                  const double* weights) {
  // In the order of RowSums.
  Step sums[8];
  Step largest[3];
  for (int64_t at = 0; at < size; at += kScaledStep) {
    const Step inputs[]{load_step(reference, at), load_step(variant, at), load_step(oracle, at),
                        load_lanes<Step>(weights + at)};
#pragma GCC unroll 2
    for (int i = 0; i < kVectors; ++i) {
      const WideDoubles expected = inputs[0].vectors[i];
      const WideDoubles exact = inputs[2].vectors[i];
      const WideDoubles weight = inputs[3].vectors[i];
      const WideDoubles change = inputs[1].vectors[i] - expected;
      const WideDoubles noise = expected - exact;
      const WideDoubles error = inputs[1].vectors[i] - exact;
      const WideDoubles square = expected * expected;
      sums[0].vectors[i] += weight * square;
      sums[1].vectors[i] += weight * (change * change);
      sums[2].vectors[i] += weight * (exact * exact);
      sums[3].vectors[i] += weight * (noise * noise);
      sums[4].vectors[i] += weight * (error * error);
      sums[5].vectors[i] += (weight * square) * (weight * square);
      sums[6].vectors[i] += square;
      sums[7].vectors[i] += square * square;
      largest[0].vectors[i] = larger(largest[0].vectors[i], magnitude(expected));
      largest[1].vectors[i] = larger(largest[1].vectors[i], magnitude(noise));
      largest[2].vectors[i] = larger(largest[2].vectors[i], magnitude(error));
    }
  }
  return {sums[0].sum(),        sums[1].sum(),        sums[2].sum(),       sums[3].sum(),
          sums[4].sum(),        sums[5].sum(),        sums[6].sum(),       sums[7].sum(),
          largest[0].maximum(), largest[1].maximum(), largest[2].maximum()};
}

// NOLINTEND(misc-definitions-in-headers, *-avoid-c-arrays)

}  // namespace
}  // namespace lockstep
