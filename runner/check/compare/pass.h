#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "compare/accumulator.h"
#include "compare/measure.h"
#include "compare/scaled_scan.h"

// Measuring a tensor takes one pass over it, or a few if its values differ widely in size. Each pass gives
// only sums, and the sums of the tensor's parts add up to its own. So each rank can read just its shard.
namespace lockstep {

// Consecutive elements of a tensor, or positions on one of its axes.
struct Interval {
  // Where they begin in the measured tensor, which has no padding.
  int64_t index = 0;
  int64_t size = 0;
  // Where they begin in the arrays of the reference and the oracle, and in the variant's.
  int64_t stored = 0;
  int64_t own = 0;

  int64_t end() const { return index + size; }
  // The part of it that lies in `range`, which may be empty.
  Interval within(Range range) const {
    const int64_t first = std::clamp(range.begin, index, end());
    return {first, std::clamp(range.end, first, end()) - first, stored + first - index, own + first - index};
  }
};

struct TensorPart {
  // Of the measured tensor.
  Shape shape;
  Array reference;
  Array variant;
  std::optional<Array> oracle;
  // In ascending order. A complex element counts as two.
  std::vector<Interval> intervals;
};

struct Pass {
  enum class Kind : uint8_t {
    // All that most tensors need.
    scan,
    // These two read only the reference.
    columns,
    octaves,
    // The squared norms of each row, with `weights` on the columns.
    rows,
    // The largest errors among the first `elements`.
    largest,
  };

  Kind kind = Kind::scan;
  Tolerance tolerance;
  bool with_median = false;
  bool compares_bits = false;
  // The reference's largest magnitude.
  double largest = 0;
  // The least magnitude of each cluster of outliers, the largest first. They are summed apart, or left out.
  std::vector<double> clusters;
  std::vector<double> weights;
  int64_t elements = INT64_MAX;

  double threshold() const { return clusters.empty() ? HUGE_VAL : clusters.back(); }
};

// The squared norms that the scaled errors are computed from.
struct SquaredNorms {
  double reference = 0;
  double difference = 0;
  double oracle = 0;
  double reference_noise = 0;
  double variant_noise = 0;
  // The sum of the reference's fourth powers.
  double fourth = 0;

  template <typename Combine>
  void merge(const SquaredNorms& other, double weight, Combine combine) {
    for (const auto norm : {&SquaredNorms::reference, &SquaredNorms::difference, &SquaredNorms::oracle,
                            &SquaredNorms::reference_noise, &SquaredNorms::variant_noise})
      this->*norm = combine(this->*norm, weight * other.*norm);
    fourth += weight * weight * other.fourth;
  }
  void add(const SquaredNorms& other, double weight = 1) { merge(other, weight, std::plus()); }
};

// The reference's magnitudes that have one exponent.
struct Octave {
  int64_t count = 0;
  double least = HUGE_VAL;
  double most = 0;

  void add(const Octave& other) {
    *this = {count + other.count, std::min(least, other.least), std::max(most, other.most)};
  }
};

// A pass sets only the fields of its kind.
struct PassSums {
  // A row may be listed once for each piece of it.
  struct Row {
    int64_t index = 0;
    SquaredNorms norms;
  };

  // scan
  FigureAccumulator figures;
  // Evenly spaced differences for the median, and how many more of those are zero.
  std::vector<double> differences;
  int64_t zero_differences = 0;
  // The magnitudes of a few of the reference's elements.
  std::vector<double> sampled;
  int64_t differing_bits = 0;
  int64_t first_differing = INT64_MAX;
  // scan: the rows that no interval has whole. rows: all.
  std::vector<Row> rows;
  // rows: of the reference alone, and of each cluster.
  SquaredNorms unscaled;
  std::vector<SquaredNorms> by_cluster;
  // columns: as ScaledScans::columns().
  std::vector<double> columns;
  uint64_t octave_mask = 0;
  // octaves: by biased exponent.
  std::vector<Octave> octaves;
  // largest: the noise has a floor of one rounding.
  double largest_noise = 0;
  double largest_error = 0;

  void add(const PassSums& other);
};

// Null selects the fastest of instruction_sets().
PassSums run_on_part(const TensorPart& part, const Pass& pass, Scan scan = nullptr);

// A variant's tensor with its reference and perhaps an oracle, wherever their values are.
struct Measured {
  Shape shape;
  DType reference = DType::float32;
  DType variant = DType::float32;
  bool has_oracle = false;
  // Returns the sums of all parts.
  std::function<PassSums(const Pass&)> run;
};

Figures measure(const Measured& tensor, const Tolerance& tolerance, bool with_median);

// The passes that run_on_part() chooses from.
PassSums run_scan(const TensorPart& part, const Pass& pass, Scan scan);
PassSums run_scaled_pass(const TensorPart& part, const Pass& pass, const ScaledScans& scans);

}  // namespace lockstep
