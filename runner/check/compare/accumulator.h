#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "compare/figures.h"
#include "compare/scan.h"
#include "compare/tolerance.h"

namespace lockstep {

// The ratio of two norms, given their squares. 0 / 0 is 0.
inline double ratio_of_roots(double numerator, double denominator) {
  return numerator == 0 ? 0 : std::sqrt(numerator) / std::sqrt(denominator);
}

// Accumulates the sums from which Figures are computed, from single elements or from scanned blocks.
class FigureAccumulator {
 public:
  // The squared norms of the oracle, and of the reference's and the variant's differences from it.
  using Row = std::array<double, 3>;

  FigureAccumulator() = default;
  explicit FigureAccumulator(const Tolerance& tolerance) : tolerance_(tolerance) {}

  // Without an oracle, pass the reference in its place.
  void add(int64_t index, double reference, double variant, double oracle);
  // `whole_rows` is false if the block is part of one row. The caller must also call track_largest().
  void add(const ScanSums& sums, int64_t elements, bool whole_rows);
  void track_largest(int64_t index, double difference);
  void end_row() { add_row(take_row()); }
  // In place of end_row(), for a row whose other elements are in another part. add_row() takes its sum.
  Row take_row();
  void add_row(const Row& row);
  // Adds another part of the same tensor.
  void add(const FigureAccumulator& other);

  double largest_difference() const { return largest_difference_; }
  // Returns every figure except the median.
  Figures result(bool has_oracle) const;

 private:
  struct Stats {
    ScanSums::Side sums{0, 0, HUGE_VAL, -HUGE_VAL};
    int64_t finite = 0;
    int64_t not_finite = 0;

    void add(double value);
    void add(const ScanSums::Side& other, int64_t elements);
    Summary result() const;
  };

  // A tensor's squared L2 norm and largest squared row norm. `row` is the sum for the unfinished row.
  struct Norms {
    ScanSums::Squares completed{};
    double row = 0;

    void add(const ScanSums::Squares& other, bool whole_rows);
  };

  void add_not_finite(int64_t index, double reference, double variant, double oracle);
  double noise_ratio(double ScanSums::Squares::* norm) const;

  Tolerance tolerance_;
  Figures figures_;
  Stats reference_;
  Stats variant_;
  int64_t finite_ = 0;
  double difference_sum_ = 0;
  double largest_difference_ = 0;
  bool overflowed_ = false;
  double difference_squares_ = 0;
  double reference_squares_ = 0;
  Norms oracle_;
  Norms reference_noise_;
  Norms variant_noise_;
};

}  // namespace lockstep
