#pragma once

// The body of scan_plain(), scan_avx2() and scan_avx512(). Everything here has internal linkage.

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "compare/scan.h"

namespace lockstep {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// NOLINTBEGIN(misc-definitions-in-headers, portability-simd-intrinsics)

using Floats = float __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(32)));

template <typename Lanes>
constexpr int kLanes = sizeof(Lanes) / sizeof(Lanes{}[0]);

template <typename Lanes>
using MaskOf = decltype(Lanes{} < Lanes{});

template <typename Lanes>
Lanes load_lanes(const void* at) {
  Lanes lanes;
  __builtin_memcpy(&lanes, at, sizeof lanes);
  return lanes;
}

template <typename Lanes>
Lanes kept(Lanes values, MaskOf<Lanes> mask) {
  return __builtin_bit_cast(Lanes, __builtin_bit_cast(MaskOf<Lanes>, values) & mask);
}

template <typename Lanes>
Lanes magnitude(Lanes values) {
  return kept(values, ~__builtin_bit_cast(MaskOf<Lanes>, -Lanes{}));
}

template <typename T>
T larger(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename Lanes, typename Combine>
auto fold(Lanes x, Combine combine) {
  if constexpr (kLanes<Lanes> == 8) {
    x = combine(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
    x = combine(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  } else {
    x = combine(x, __builtin_shufflevector(x, x, 2, 3, 0, 1));
  }
  return combine(x[0], x[1]);
}

template <typename Lanes>
auto total(Lanes x) {
  return fold(x, [](auto a, auto b) { return a + b; });
}

template <typename Lanes>
double largest(Lanes x) {
  return fold(x, [](auto a, auto b) { return larger(a, b); });
}

template <typename Lanes>
double smallest(Lanes x) {
  return fold(x, [](auto a, auto b) { return smaller(a, b); });
}

// Each element type, and how a vector of it is read.

template <typename Real, typename RealLanes>
struct Plain {
  using Element = Real;
  using Lanes = RealLanes;
  static Lanes load(const Element* at) { return load_lanes<Lanes>(at); }
};
using Single = Plain<float, Floats>;
using Double = Plain<double, Doubles>;

struct Brain {
  using Element = uint16_t;
  using Lanes = Floats;
  static Floats load(const uint16_t* at) {
#ifdef __AVX2__
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_lanes<__m128i>(at)), 16));
#else
    Floats lanes;
    for (int i = 0; i < 8; ++i) lanes[i] = __builtin_bit_cast(float, uint32_t{at[i]} << 16U);
    return lanes;
#endif
  }
};

struct Half {
  using Element = uint16_t;
  using Lanes = Floats;
  static Floats load(const uint16_t* at) {
#ifdef __AVX2__
    return _mm256_cvtph_ps(load_lanes<__m128i>(at));
#else
    Floats lanes;
    for (int i = 0; i < 8; ++i) {
      const uint32_t bits = at[i] & 0x7FFFU;
      // The factor is the gap between the two exponent biases.
      const float size =
          bits >= 0x7C00U ? __builtin_inff() : __builtin_bit_cast(float, bits << 13U) * 0x1p112F;
      lanes[i] = at[i] == bits ? size : -size;
    }
    return lanes;
#endif
  }
};

struct NoOracle {
  using Element = char;
};

// The noise is taken before a float64 oracle is rounded to float32, which would lose it.
template <typename Lanes>
struct Truth {
  Lanes value;
  Lanes reference_noise;
};

template <typename Oracle, typename Lanes>
Truth<Lanes> truth_at(const typename Oracle::Element* at, Lanes reference) {
  if constexpr (kLanes<typename Oracle::Lanes> == kLanes<Lanes>) {
    const Lanes value = Oracle::load(at);
    return {value, reference - value};
  } else {
#ifdef __AVX2__
    const auto narrow = [](__m256d low, __m256d high) -> Floats {
      return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
    };
    const Floats noise = narrow(_mm256_cvtps_pd(_mm256_castps256_ps128(reference)) - Double::load(at),
                                _mm256_cvtps_pd(_mm256_extractf128_ps(reference, 1)) - Double::load(at + 4));
#else
    Floats noise;
    for (int i = 0; i < 8; ++i) noise[i] = static_cast<float>(reference[i] - at[i]);
#endif
    return {reference - noise, noise};
  }
}

template <typename Lanes>
struct SideLanes {
  Lanes sum{};
  Lanes sum_abs{};
  Lanes min = Lanes{} + __builtin_inff();
  Lanes max = Lanes{} - __builtin_inff();

  void add_extremes(Lanes values) {
    min = smaller(min, values);
    max = larger(max, values);
  }
  void add_sums(Lanes values) {
    sum += values;
    sum_abs += magnitude(values);
  }
  ScanSums::Side result() const { return {total(sum), total(sum_abs), smallest(min), largest(max)}; }
};

template <typename Lanes>
struct RowSquares {
  Lanes row{};
  ScanSums::Squares ended{};

  void add(Lanes values) { row += values * values; }
  void end_row() {
    const double squares = total(row);
    ended = {ended.total + squares, larger(ended.largest_row, squares)};
    row = Lanes{};
  }
};

template <typename Type, typename Oracle>
class Scanner {
  using Lanes = Type::Lanes;
  using Mask = MaskOf<Lanes>;
  using Real = decltype(total(Lanes{}));
  static constexpr bool kHasOracle = sizeof(typename Oracle::Element) > 1;
  // Memory arrives sooner if it is asked for ahead of the hardware's own guess.
  static constexpr int64_t kAhead = 512;

 public:
  explicit Scanner(const ScanBlock& block)
      : reference_at_(static_cast<const Type::Element*>(block.reference)),
        variant_at_(static_cast<const Type::Element*>(block.variant)),
        oracle_at_(static_cast<const Oracle::Element*>(block.oracle)),
        rtol_(Lanes{} + static_cast<Real>(block.rtol)),
        atol_(Lanes{} + static_cast<Real>(block.atol)) {}

  void add_row(int64_t begin, int64_t end) {
    int64_t at = begin;
    for (; at + kLanes<Lanes> <= end; at += kLanes<Lanes>) add<false>(at, Mask{});
    if (at < end) {
      // The last vector overlaps the one before.
      Mask fresh{};
      for (int64_t i = kLanes<Lanes> - (end - at); i < kLanes<Lanes>; ++i) fresh[i] = -1;
      add<true>(end - kLanes<Lanes>, fresh);
    }
    if constexpr (kHasOracle) {
      oracle_.end_row();
      reference_noise_.end_row();
      variant_noise_.end_row();
    }
  }

  ScanSums result() const {
    return {reference_.result(),          variant_.result(),   total(difference_sum_),
            largest(largest_difference_), -total(mismatched_), total(difference_squares_),
            total(reference_squares_),    oracle_.ended,       reference_noise_.ended,
            variant_noise_.ended};
  }

 private:
  template <bool kOverlaps>
  void add(int64_t at, Mask fresh) {
    const auto once = [&](Lanes values) { return kOverlaps ? kept(values, fresh) : values; };
    __builtin_prefetch(reference_at_ + at + kAhead);
    __builtin_prefetch(variant_at_ + at + kAhead);
    const Lanes ours = Type::load(reference_at_ + at);
    const Lanes theirs = Type::load(variant_at_ + at);
    reference_.add_extremes(ours);
    variant_.add_extremes(theirs);
    reference_.add_sums(once(ours));
    variant_.add_sums(once(theirs));

    const Lanes change = once(theirs - ours);
    const Lanes difference = magnitude(change);
    difference_sum_ += difference;
    largest_difference_ = larger(largest_difference_, difference);
    mismatched_ += difference > atol_ + rtol_ * magnitude(ours);
    difference_squares_ += difference * difference;

    const auto counted = [&](Lanes values) {
      if constexpr (sizeof(Real) == sizeof(float))
        return once(values);
      else
        return kept(once(values), (difference != 0) | (magnitude(ours) < kLeastMaskConstant));
    };
    reference_squares_ += counted(ours) * counted(ours);
    if constexpr (kHasOracle) {
      __builtin_prefetch(oracle_at_ + at + kAhead);
      const Truth<Lanes> truth = truth_at<Oracle>(oracle_at_ + at, ours);
      oracle_.add(counted(truth.value));
      reference_noise_.add(counted(truth.reference_noise));
      variant_noise_.add(counted(change + truth.reference_noise));
      // What counted() drops must still show an oracle that is not finite.
      if constexpr (sizeof(Real) > sizeof(float)) difference_sum_ += truth.value * 0;
    }
  }

  const Type::Element* reference_at_;
  const Type::Element* variant_at_;
  const Oracle::Element* oracle_at_;
  Lanes rtol_;
  Lanes atol_;
  SideLanes<Lanes> reference_;
  SideLanes<Lanes> variant_;
  Lanes difference_sum_{};
  Lanes largest_difference_{};
  // A comparison that holds is -1.
  Mask mismatched_{};
  Lanes difference_squares_{};
  Lanes reference_squares_{};
  RowSquares<Lanes> oracle_;
  RowSquares<Lanes> reference_noise_;
  RowSquares<Lanes> variant_noise_;
};

template <typename Type, typename Oracle>
[[gnu::flatten]] ScanSums scan_rows(const ScanBlock& block) {
  Scanner<Type, Oracle> scanner(block);
  for (int64_t row = 0; row < block.rows; ++row)
    scanner.add_row(row * block.row_length, (row + 1) * block.row_length);
  return scanner.result();
}

template <typename Type, typename Oracle>
ScanSums scan_beside(const ScanBlock& block) {
  return block.oracle_type == Scanned::none ? scan_rows<Type, NoOracle>(block)
                                            : scan_rows<Type, Oracle>(block);
}

ScanSums scan_block(const ScanBlock& block) {
  if (block.type == Scanned::bfloat16) return scan_beside<Brain, Single>(block);
  if (block.type == Scanned::float16) return scan_beside<Half, Single>(block);
  if (block.type == Scanned::float64) return scan_beside<Double, Double>(block);
  if (block.oracle_type == Scanned::float32) return scan_rows<Single, Single>(block);
  return scan_beside<Single, Double>(block);
}

// NOLINTEND(misc-definitions-in-headers, portability-simd-intrinsics)

}  // namespace
}  // namespace lockstep
