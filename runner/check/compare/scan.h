#pragma once

#include <cstdint>

// The SIMD inner loop of measure(). It is compiled once for each instruction set, with the same lanes and
// order of operations, so results are bit-identical on every CPU. Keep this header's includes minimal: the
// linker could pick an AVX-512 copy of an inline function for code that runs on a CPU without AVX-512.
namespace lockstep {

enum class ScanType : uint8_t { none, bfloat16, float16, float32, float64 };

// The input of a scan: rows of equal length, or part of one row. A row has at least kMinScanRow elements.
struct ScanBlock {
  ScanType type = ScanType::none;
  // `none`, or else float64 for a float64 block, float32 for a half-precision one, and either for float32.
  ScanType oracle_type = ScanType::none;
  const void* reference = nullptr;
  const void* variant = nullptr;
  const void* oracle = nullptr;
  int64_t rows = 0;
  int64_t row_length = 0;
  double rtol = 0;
  double atol = 0;
  // Sums a float32 block in double, like a float64 one. The oracle must then be float64 or none.
  bool in_double = false;
  // 2 to also scan the next block, which must have the same shape.
  int count = 1;
};

inline constexpr int64_t kMinScanRow = 8;

// The output of a scan. Sums in float are accurate only for moderate values. Any NaN or infinity makes at
// least one sum non-finite.
struct ScanSums {
  struct Side {
    double sum;
    double sum_abs;
    double min;
    double max;
  };
  struct Squares {
    double total;
    double largest_row;
  };

  Side reference;
  Side variant;
  // Statistics of |variant - reference|.
  double difference_sum;
  double largest_difference;
  int64_t mismatched;
  double difference_squares;
  double reference_squares;
  // These three are 0 without an oracle. "Noise" is the difference from the oracle.
  Squares oracle;
  Squares reference_noise;
  Squares variant_noise;
};

// Fills in the sums of `block.count` blocks.
using Scan = void (*)(const ScanBlock& block, ScanSums* sums);

void scan_plain(const ScanBlock& block, ScanSums* sums);
void scan_avx2(const ScanBlock& block, ScanSums* sums);
void scan_avx512(const ScanBlock& block, ScanSums* sums);

}  // namespace lockstep
