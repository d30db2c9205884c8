#pragma once

#include "compare/scan.h"

// The SIMD inner loops of the scaled error. As in scan.h, every instruction set gives the same bits.
namespace lockstep {

// These loops take whole multiples of this many elements.
inline constexpr int64_t kScaledStep = 8;

struct ScanInput {
  ScanType type = ScanType::none;
  const void* data = nullptr;
};

// The sums of a part of one row. Any NaN or infinity makes `variant_noise` non-finite.
struct RowSums {
  // Of the squares, each times its weight. "Noise" is the difference from the oracle.
  double reference;
  double difference;
  double oracle;
  double reference_noise;
  double variant_noise;
  double fourth;
  // Of the reference's squares and fourth powers, without weights.
  double unscaled;
  double unscaled_fourth;
  // Magnitudes.
  double largest_reference;
  double largest_reference_noise;
  double largest_variant_noise;
};

struct ScaledScans {
  // Adds the square of each element below `threshold` to its column. Returns a mask in which bit i says that
  // such an element is i octaves below the biased exponent `top`; bit 63 stands for all that are further.
  uint64_t (*columns)(ScanInput reference, int64_t size, double threshold, int64_t top, double* squares);
  RowSums (*row)(ScanInput reference, ScanInput variant, ScanInput oracle, int64_t size,
                 const double* weights);
};

extern const ScaledScans kScaledPlain;
extern const ScaledScans kScaledAvx2;
extern const ScaledScans kScaledAvx512;

}  // namespace lockstep
