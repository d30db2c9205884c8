#pragma once

#include <cstdint>
#include <limits>

#include "compare/figures.h"
#include "compare/scan.h"
#include "compare/tolerance.h"

namespace lockstep {

// The running sums behind a tap's Figures. They take single elements, or what a scan made of many.
class Tally {
 public:
  explicit Tally(const Tolerance& tolerance) : tolerance_(tolerance) {}

  // Without an oracle, pass the reference in its place.
  void add(int64_t index, double reference, double variant, double oracle);
  // `whole_rows` is false for a part of a row. The caller passes on its largest difference.
  void add(const ScanSums& sums, int64_t elements, bool whole_rows);
  void note_difference(int64_t index, double difference);
  void end_row();

  double largest_difference() const { return largest_difference_; }
  // All but the median.
  Figures result(bool has_oracle) const;

 private:
  struct Side {
    ScanSums::Side sums{0, 0, std::numeric_limits<double>::infinity(),
                        -std::numeric_limits<double>::infinity()};
    int64_t finite = 0;
    int64_t not_finite = 0;

    void add(double value);
    void add(const ScanSums::Side& more, int64_t elements);
    Summary result() const;
  };

  // A tensor's two sizes: its L2 norm and its largest row norm.
  struct Size {
    ScanSums::Squares ended{};
    double row = 0;

    void add(const ScanSums::Squares& more, bool whole_rows);
    void end_row();
  };

  void add_not_finite(int64_t index, double reference, double variant, double oracle);
  double noise_ratio(double ScanSums::Squares::* size) const;

  Tolerance tolerance_;
  Figures figures_;
  Side reference_;
  Side variant_;
  int64_t finite_ = 0;
  double difference_sum_ = 0;
  double largest_difference_ = 0;
  bool overflowed_ = false;
  double difference_squares_ = 0;
  double reference_squares_ = 0;
  Size oracle_;
  Size reference_noise_;
  Size variant_noise_;
};

}  // namespace lockstep
