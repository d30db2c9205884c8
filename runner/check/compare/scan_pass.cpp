// The first pass over a tensor, which gives most of its figures.

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "compare/pass.h"
#include "compare/real_view.h"
#include "core/split_mix.h"

namespace lockstep {
namespace {

constexpr int64_t kBlock = RealView::kBlock;
// Outside these magnitudes, the squares of a block could underflow or overflow in float.
constexpr double kMinFloatScale = 0x1p-20;
constexpr double kMaxFloatScale = 0x1p40;
// For a tensor that is too large for an exact median. The estimate is good to about 1%.
constexpr int64_t kMedianSamples = int64_t{1} << 14;

bool all_finite(const ScanSums& sums) {
  return std::isfinite(sums.reference.sum_abs + sums.variant.sum_abs + sums.difference_sum +
                       sums.oracle.total + sums.reference_noise.total + sums.variant_noise.total);
}

bool is_accurate_in_float(const ScanSums& sums) {
  const double scale =
      std::max({-sums.reference.min, sums.reference.max, -sums.variant.min, sums.variant.max});
  return all_finite(sums) && scale >= kMinFloatScale && scale < kMaxFloatScale;
}

// The stride shares no factor with the rows, so that it visits every column.
int64_t median_stride_for(int64_t elements, int64_t row) {
  int64_t stride = elements <= kExactMedianElements ? 1 : elements / kMedianSamples;
  while (stride > 1 && std::gcd(stride, row) > 1) ++stride;
  return stride;
}

// Measures each block by the fastest method that is accurate for it: a vector scan in float, a vector scan in
// double, or a scalar loop. The choice depends only on the values, so every CPU gives the same figures.
class ScanPass {
 public:
  ScanPass(const TensorPart& part, const Pass& pass, Scan scan)
      : part_(part),
        pass_(pass),
        scan_(scan),
        elements_(element_count(part.shape) * reals_per_element(part.reference)),
        row_(std::max<int64_t>(row_length(part.shape, part.reference.dtype()), 1)),
        has_oracle_(part.oracle.has_value()),
        reference_(part.reference),
        variant_(part.variant),
        oracle_(part.oracle.value_or(part.reference)),
        median_stride_(median_stride_for(elements_, row_)) {
    sums_.figures = FigureAccumulator(pass.tolerance);
    if (pass.with_median) sums_.differences.reserve(sampled_before(elements_));
  }

  PassSums run() && {
    for (const Interval& interval : part_.intervals) {
      interval_ = interval;
      for (Interval block = block_at(interval.index); block.size > 0; block = block_at(block.end())) {
        add(block);
        if (!has_whole_rows(block) && (block.end() % row_ == 0 || block.end() == interval.end()))
          end_row(block.end());
      }
      if (pass_.compares_bits) count_differing_bits();
    }
    sample_reference();
    return std::move(sums_);
  }

 private:
  int64_t sampled_before(int64_t index) const { return (index + median_stride_ - 1) / median_stride_; }

  // Whole rows, or a part of one.
  Interval block_at(int64_t start) const {
    const int64_t most = std::min(kBlock, interval_.end() - start);
    const int64_t rest_of_row = row_ - (start % row_);
    const bool has_rows = rest_of_row == row_ && row_ <= most;
    return interval_.within({start, start + (has_rows ? most - (most % row_) : std::min(most, rest_of_row))});
  }
  bool has_whole_rows(Interval block) const { return block.size >= row_; }

  void end_row(int64_t end) {
    if (end % row_ == 0 && end - row_ >= interval_.index) {
      sums_.figures.end_row();
      return;
    }
    const auto [oracle, reference_noise, variant_noise] = sums_.figures.take_row();
    sums_.rows.push_back({(end - 1) / row_, {0, 0, oracle, reference_noise, variant_noise}});
  }

  bool sums_in_float() const { return elements_ > kExactMedianElements; }

  // True if a scan can read these dtypes directly, without a conversion to double.
  bool may_scan_in_place() const {
    const ScanType type = reference_.type();
    if (type != variant_.type() || type == ScanType::none || type == ScanType::float64) return false;
    if (type == ScanType::float32 && (!has_oracle_ || oracle_.type() == ScanType::float64)) return true;
    return sums_in_float() && (!has_oracle_ || oracle_.type() == ScanType::float32);
  }

  ScanBlock scan_block(Interval block, ScanType type, ScanType oracle_type,
                       std::array<const void*, 3> data) const {
    const int64_t row = std::min(row_, block.size);
    return {type,
            has_oracle_ ? oracle_type : ScanType::none,
            data[0],
            data[1],
            data[2],
            block.size / row,
            row,
            pass_.tolerance.rtol,
            pass_.tolerance.atol};
  }

  // Also scans the next block if it has the same shape, because AVX-512 handles two at once.
  ScanSums scan_in_place(Interval block) {
    if (block.index == scanned_ahead_) return scanned_[1];
    ScanBlock scanned =
        scan_block(block, reference_.type(), oracle_.type(),
                   {reference_.from(block.stored), variant_.from(block.own), oracle_.from(block.stored)});
    scanned.in_double = !sums_in_float();
    if (block_at(block.end()).size == block.size) {
      scanned.count = 2;
      scanned_ahead_ = block.end();
    }
    scan_(scanned, scanned_.data());
    return scanned_[0];
  }

  void add(Interval block) {
    const bool scannable = std::min(row_, block.size) >= kMinScanRow;
    if (scannable && may_scan_in_place()) {
      const ScanSums sums = scan_in_place(block);
      if (sums_in_float() ? is_accurate_in_float(sums) : all_finite(sums)) {
        add_scanned_in_place(block, sums);
        return;
      }
    }
    const Range all{0, block.size};
    const double* expected = reference_.as_doubles(all.shifted(block.stored));
    const double* actual = variant_.as_doubles(all.shifted(block.own));
    const double* oracle = has_oracle_ ? oracle_.as_doubles(all.shifted(block.stored)) : expected;
    const auto difference = [&](int64_t i) { return std::fabs(actual[i] - expected[i]); };
    if (scannable) {
      ScanSums sums{};
      scan_(scan_block(block, ScanType::float64, ScanType::float64, {expected, actual, oracle}), &sums);
      if (all_finite(sums)) {
        add_scanned(block, sums, difference);
        return;
      }
    }
    for (int64_t i = 0; i < block.size; ++i) {
      const int64_t index = block.index + i;
      sums_.figures.add(index, expected[i], actual[i], oracle[i]);
      if (pass_.with_median && index % median_stride_ == 0 && std::isfinite(difference(i)) &&
          std::isfinite(oracle[i]))
        sums_.differences.push_back(difference(i));
      if (has_whole_rows(block) && (index + 1) % row_ == 0) sums_.figures.end_row();
    }
  }

  void add_scanned_in_place(Interval block, const ScanSums& sums) {
    const auto add_as = [&]<typename T>(T /*element*/) {
      const T* expected = reinterpret_cast<const T*>(reference_.from(block.stored));
      const T* actual = reinterpret_cast<const T*>(variant_.from(block.own));
      add_scanned(block, sums, [=](int64_t i) {
        return std::fabs(double{static_cast<float>(actual[i])} - static_cast<float>(expected[i]));
      });
    };
    if (reference_.type() == ScanType::bfloat16) {
      add_as(BFloat16());
    } else if (reference_.type() == ScanType::float16) {
      add_as(Float16());
    } else {
      add_as(float());
    }
  }

  // `difference` takes an index into the block.
  template <typename Difference>
  void add_scanned(Interval block, const ScanSums& sums, const Difference& difference) {
    sums_.figures.add(sums, block.size, has_whole_rows(block));
    if (sums.largest_difference > sums_.figures.largest_difference()) {
      int64_t worst = 0;
      double largest = 0;
      for (int64_t i = 0; i < block.size; ++i) {
        if (const double each = difference(i); each > largest) std::tie(worst, largest) = std::pair(i, each);
      }
      sums_.figures.track_largest(block.index + worst, largest);
    }
    if (!pass_.with_median) return;
    const Range sampled{sampled_before(block.index), sampled_before(block.end())};
    if (sums.largest_difference == 0) {
      sums_.zero_differences += sampled.size();
      return;
    }
    sums_.differences.resize(sums_.differences.size() + sampled.size());
    double* next = sums_.differences.data() + sums_.differences.size() - sampled.size();
    const int64_t stride = median_stride_;
    if (stride == 1) {
      for (int64_t i = 0; i < block.size; ++i) *next++ = difference(i);
    } else {
      for (int64_t i = sampled.begin; i < sampled.end; ++i) *next++ = difference((i * stride) - block.index);
    }
  }

  // Compares bytes, because a comparison of doubles misses signed zeros, NaN payloads and very large
  // integers.
  void count_differing_bits() {
    const size_t size = size_of(part_.reference.dtype()) / reals_per_element(part_.reference);
    const std::byte* expected = reference_.from(interval_.stored);
    const std::byte* actual = variant_.from(interval_.own);
    if (std::memcmp(expected, actual, interval_.size * size) == 0) return;
    for (int64_t i = 0; i < interval_.size; ++i) {
      if (std::memcmp(expected + (i * size), actual + (i * size), size) == 0) continue;
      ++sums_.differing_bits;
      sums_.first_differing = std::min(sums_.first_differing, interval_.index + i);
    }
  }

  void sample_reference() {
    constexpr int64_t kSampled = 256;
    sums_.sampled.reserve(kSampled);
    for (int64_t i = 0; i < std::min(elements_, kSampled); ++i) {
      const int64_t index = elements_ <= kSampled ? i : static_cast<int64_t>(split_mix::mix(i) % elements_);
      const auto found = std::ranges::upper_bound(part_.intervals, index, {}, &Interval::end);
      if (found != part_.intervals.end() && found->index <= index)
        sums_.sampled.push_back(std::fabs(reference_.at(found->stored + index - found->index)));
    }
  }

  const TensorPart& part_;
  const Pass& pass_;
  Scan scan_;
  int64_t elements_;
  int64_t row_;
  bool has_oracle_;
  RealView reference_;
  RealView variant_;
  RealView oracle_;
  int64_t median_stride_;
  // The interval that is being read.
  Interval interval_;
  // scanned_[1] belongs to the block that begins at `scanned_ahead_`.
  std::array<ScanSums, 2> scanned_{};
  int64_t scanned_ahead_ = -1;
  PassSums sums_;
};

}  // namespace

PassSums run_scan(const TensorPart& part, const Pass& pass, Scan scan) {
  return ScanPass(part, pass, scan).run();
}

}  // namespace lockstep
