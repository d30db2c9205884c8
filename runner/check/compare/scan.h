#pragma once

#include <cstdint>

// The vector pass under measure(). It is compiled once for each instruction set, always with the same lanes
// and the same order of operations, so every processor gives the same bits. This header includes little,
// since an inline function compiled for a wider set could end up running on a processor without it.
namespace lockstep {

enum class Scanned : uint8_t { none, bfloat16, float16, float32, float64 };

// Rows of equal length, or a part of one row. A row has at least kLeastScanRow elements.
struct ScanBlock {
  Scanned type = Scanned::none;
  // float64 beside float64 and float32 beside the half types; either beside float32; or none.
  Scanned oracle_type = Scanned::none;
  const void* reference = nullptr;
  const void* variant = nullptr;
  const void* oracle = nullptr;
  int64_t rows = 0;
  int64_t row_length = 0;
  double rtol = 0;
  double atol = 0;
  // Whether float32 is summed as float64 is. Its oracle is then float64 or none.
  bool in_double = false;
  // 2 if a block of the same shape follows, which is then scanned too.
  int count = 1;
};

inline constexpr int64_t kLeastScanRow = 8;
// The usual stand-ins for minus infinity start at -1e4.
inline constexpr double kLeastMaskConstant = 8192;

// A float64 block is summed in double, and its squares leave out the mask constants that both sides have
// alike. The others are summed in float, which is right only for moderate values. A NaN or an infinity leaves
// some sum that is not finite.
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
  // Of |variant - reference|.
  double difference_sum;
  double largest_difference;
  int64_t mismatched;
  double difference_squares;
  double reference_squares;
  // 0 without an oracle.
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
