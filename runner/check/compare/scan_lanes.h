#pragma once

// SIMD types and helpers for scan_kernel.h. Everything here has internal linkage.

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cstdint>

namespace lockstep {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// NOLINTBEGIN(misc-definitions-in-headers, portability-simd-intrinsics)

using Floats = float __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(32)));

template <typename Lanes>
constexpr int kLanes = sizeof(Lanes) / sizeof(Lanes{}[0]);

template <typename Lanes>
using MaskOf = decltype(Lanes{} < Lanes{});

// AVX-512 scans two blocks at once, one in each half of a register, so that its sums match those of AVX2.
template <int kBlocks, typename Of>
auto concat_blocks(const Of& of) {
  if constexpr (kBlocks == 1)
    return of(0);
  else if constexpr (kLanes<decltype(of(0))> == 4)
    return __builtin_shufflevector(of(0), of(1), 0, 1, 2, 3, 4, 5, 6, 7);
  else
    return __builtin_shufflevector(of(0), of(1), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

template <typename Lanes>
auto lanes_of(Lanes x, int block) {
  if constexpr (sizeof(Lanes) == sizeof(Floats))
    return x;
  else if constexpr (kLanes<Lanes> == 8)
    return block == 0 ? __builtin_shufflevector(x, x, 0, 1, 2, 3) : __builtin_shufflevector(x, x, 4, 5, 6, 7);
  else
    return block == 0 ? __builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7)
                      : __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15);
}

template <typename Lanes>
Lanes load_lanes(const void* at) {
  Lanes lanes;
  __builtin_memcpy(&lanes, at, sizeof lanes);
  return lanes;
}

template <typename Lanes>
Lanes masked(Lanes values, MaskOf<Lanes> mask) {
  return __builtin_bit_cast(Lanes, __builtin_bit_cast(MaskOf<Lanes>, values) & mask);
}

template <typename Lanes>
Lanes magnitude(Lanes values) {
  return masked(values, ~__builtin_bit_cast(MaskOf<Lanes>, -Lanes{}));
}

template <typename T>
T larger(T a, T b) {
  return a > b ? a : b;
}

#ifdef __AVX512DQ__
// For 512-bit vectors, the generic version compiles to a slow compare and blend.
using FloatPairs = float __attribute__((vector_size(64)));
using DoublePairs = double __attribute__((vector_size(64)));
FloatPairs larger(FloatPairs a, FloatPairs b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
DoublePairs larger(DoublePairs a, DoublePairs b) { return _mm512_maskz_max_pd(0xFF, a, b); }
#endif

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

// Each loader reads one vector from elements of its dtype.
template <typename Real, typename RealLanes>
struct DirectLoader {
  using Element = Real;
  using Lanes = RealLanes;
  static Lanes load(const Element* at) { return load_lanes<Lanes>(at); }
};
using FloatLoader = DirectLoader<float, Floats>;
using DoubleLoader = DirectLoader<double, Doubles>;

struct FloatAsDoubleLoader {
  using Element = float;
  using Lanes = Doubles;
  static Doubles load(const float* at) {
#ifdef __AVX2__
    return _mm256_cvtps_pd(load_lanes<__m128>(at));
#else
    return Doubles{at[0], at[1], at[2], at[3]};
#endif
  }
};

struct BFloat16Loader {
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
#ifdef __AVX512DQ__
  static FloatPairs load(const uint16_t* first, const uint16_t* second) {
    const __m256i both = _mm256_set_m128i(load_lanes<__m128i>(second), load_lanes<__m128i>(first));
    return __builtin_bit_cast(
        FloatPairs, __builtin_bit_cast(MaskOf<FloatPairs>, _mm512_maskz_cvtepu16_epi32(0xFFFF, both)) << 16);
  }
#endif
};

struct Float16Loader {
  using Element = uint16_t;
  using Lanes = Floats;
  static Floats load(const uint16_t* at) {
#ifdef __AVX2__
    return _mm256_cvtph_ps(load_lanes<__m128i>(at));
#else
    Floats lanes;
    for (int i = 0; i < 8; ++i) {
      const uint32_t bits = at[i] & 0x7FFFU;
      // The factor converts the float16 exponent bias to that of float32.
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

// Subtracts in double, because rounding a float64 oracle to float32 first would lose the difference.
Floats reference_noise_of(const double* oracle, Floats reference) {
#ifdef __AVX2__
  const __m256d low = _mm256_cvtps_pd(_mm256_castps256_ps128(reference)) - DoubleLoader::load(oracle);
  const __m256d high = _mm256_cvtps_pd(_mm256_extractf128_ps(reference, 1)) - DoubleLoader::load(oracle + 4);
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
  Floats noise;
  for (int i = 0; i < 8; ++i) noise[i] = static_cast<float>(reference[i] - oracle[i]);
  return noise;
#endif
}

// NOLINTEND(misc-definitions-in-headers, portability-simd-intrinsics)

}  // namespace
}  // namespace lockstep
