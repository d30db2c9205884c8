#include "compare/measure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "compare/accumulator.h"
#include "compare/median.h"
#include "compare/real_view.h"
#include "compare/scaled_error.h"

namespace lockstep {
namespace {

constexpr int64_t kBlock = RealView::kBlock;
// Outside these magnitudes, the squares of a block could underflow or overflow in float.
constexpr double kMinFloatScale = 0x1p-20;
constexpr double kMaxFloatScale = 0x1p40;

bool all_finite(const ScanSums& sums) {
  return std::isfinite(sums.reference.sum_abs + sums.variant.sum_abs + sums.difference_sum +
                       sums.oracle.total + sums.reference_noise.total + sums.variant_noise.total);
}

bool is_accurate_in_float(const ScanSums& sums) {
  const double scale =
      std::max({-sums.reference.min, sums.reference.max, -sums.variant.min, sums.variant.max});
  return all_finite(sums) && scale >= kMinFloatScale && scale < kMaxFloatScale;
}

// Reuses one buffer per thread, because page faults on fresh memory would cost more than the scan itself.
std::span<double> median_buffer(size_t count) {
  thread_local std::vector<double> buffer;
  if (buffer.size() < count) buffer.resize(count);
  return {buffer.data(), count};
}

// Measures each block by the fastest method that is accurate for it: a vector scan in float, a vector scan in
// double, or a scalar loop. The choice depends only on the values, so every CPU gives the same figures.
class Measurement {
 public:
  Measurement(const Array& reference, const Array& variant, const Array* oracle, const Tolerance& tolerance,
              const MeasureOptions& options)
      : elements_(reference.size() * reals_per_element(reference)),
        row_(row_length(reference)),
        has_oracle_(oracle != nullptr),
        tolerance_(tolerance),
        with_median_(options.with_median),
        scan_(options.scan != nullptr ? options.scan : instruction_sets().back().scan),
        reference_(reference),
        variant_(variant),
        oracle_(has_oracle_ ? *oracle : reference),
        accumulator_(tolerance),
        // An odd stride visits every column of the usual power-of-two rows.
        median_stride_(((elements_ - 1) / kExactMedianElements + 1) | 1),
        differences_(median_buffer(sampled_before(elements_))) {}

  Figures run() {
    for (int64_t start = 0; start < elements_;) {
      const Range block = block_at(start);
      add(block);
      if (block.end % row_ == 0) accumulator_.end_row();
      start = block.end;
    }
    Figures figures = accumulator_.result(has_oracle_);
    if (!with_median_) return figures;
    if (figures.max_difference == 0) {
      figures.median_difference = 0;
    } else if (sampled_ + zero_differences_ > 0) {
      std::ranges::fill(differences_.subspan(sampled_, zero_differences_), 0);
      figures.median_difference = median_of(differences_.first(sampled_ + zero_differences_));
    }
    return figures;
  }

 private:
  int64_t sampled_before(int64_t index) const { return (index + median_stride_ - 1) / median_stride_; }

  Range block_at(int64_t start) const {
    const int64_t size = row_ <= kBlock ? kBlock - (kBlock % row_) : std::min(kBlock, row_ - (start % row_));
    return {start, std::min(elements_, start + size)};
  }

  bool sums_in_float() const { return elements_ > kExactMedianElements; }

  // True if a scan can read these dtypes directly, without a conversion to double.
  bool may_scan_in_place() const {
    const ScanType type = reference_.type();
    if (type != variant_.type() || type == ScanType::none || type == ScanType::float64) return false;
    if (type == ScanType::float32 && (!has_oracle_ || oracle_.type() == ScanType::float64)) return true;
    return sums_in_float() && (!has_oracle_ || oracle_.type() == ScanType::float32);
  }

  ScanBlock scan_block(Range block, ScanType type, ScanType oracle_type,
                       std::array<const void*, 3> data) const {
    const int64_t row = std::min(row_, block.size());
    return {type,
            has_oracle_ ? oracle_type : ScanType::none,
            data[0],
            data[1],
            data[2],
            block.size() / row,
            row,
            tolerance_.rtol,
            tolerance_.atol};
  }

  // Also scans the next block if it has the same shape, because AVX-512 handles two at once.
  ScanSums scan_in_place(Range block) {
    if (block.begin == scanned_ahead_) return sums_[1];
    ScanBlock scanned =
        scan_block(block, reference_.type(), oracle_.type(),
                   {reference_.from(block.begin), variant_.from(block.begin), oracle_.from(block.begin)});
    scanned.in_double = !sums_in_float();
    if (block_at(block.end).size() == block.size()) {
      scanned.count = 2;
      scanned_ahead_ = block.end;
    }
    scan_(scanned, sums_.data());
    return sums_[0];
  }

  void add(Range block) {
    const bool scannable = std::min(row_, block.size()) >= kMinScanRow;
    if (scannable && may_scan_in_place()) {
      const ScanSums sums = scan_in_place(block);
      if (sums_in_float() ? is_accurate_in_float(sums) : all_finite(sums)) {
        add_scanned_in_place(block, sums);
        return;
      }
    }
    const double* expected = reference_.as_doubles(block);
    const double* actual = variant_.as_doubles(block);
    const double* oracle = has_oracle_ ? oracle_.as_doubles(block) : expected;
    const auto difference = [&](int64_t i) {
      return std::fabs(actual[i - block.begin] - expected[i - block.begin]);
    };
    if (scannable) {
      ScanSums sums{};
      scan_(scan_block(block, ScanType::float64, ScanType::float64, {expected, actual, oracle}), &sums);
      if (all_finite(sums)) {
        add_scanned(block, sums, difference);
        return;
      }
    }
    for (int64_t i = 0; i < block.size(); ++i) {
      const int64_t index = block.begin + i;
      accumulator_.add(index, expected[i], actual[i], oracle[i]);
      if (index % median_stride_ == 0 && std::isfinite(difference(index)) && std::isfinite(oracle[i]))
        differences_[sampled_++] = difference(index);
      if ((index + 1) % row_ == 0) accumulator_.end_row();
    }
  }

  void add_scanned_in_place(Range block, const ScanSums& sums) {
    const auto add_as = [&]<typename T>(T /*element*/) {
      const T* expected = reinterpret_cast<const T*>(reference_.from(0));
      const T* actual = reinterpret_cast<const T*>(variant_.from(0));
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

  template <typename Difference>
  void add_scanned(Range block, const ScanSums& sums, const Difference& difference) {
    accumulator_.add(sums, block.size(), row_ <= kBlock);
    if (sums.largest_difference > accumulator_.largest_difference()) {
      int64_t worst = block.begin;
      double largest = 0;
      for (int64_t i = block.begin; i < block.end; ++i) {
        if (const double each = difference(i); each > largest) std::tie(worst, largest) = std::pair(i, each);
      }
      accumulator_.track_largest(worst, largest);
    }
    if (!with_median_) return;
    const Range sampled{sampled_before(block.begin), sampled_before(block.end)};
    if (sums.largest_difference == 0) {
      zero_differences_ += sampled.size();
      return;
    }
    double* next = differences_.data() + std::exchange(sampled_, sampled_ + sampled.size());
    const int64_t stride = median_stride_;
    if (stride == 1) {
      for (int64_t i = block.begin; i < block.end; ++i) *next++ = difference(i);
    } else {
      for (int64_t i = sampled.begin; i < sampled.end; ++i) *next++ = difference(i * stride);
    }
  }

  int64_t elements_;
  int64_t row_;
  bool has_oracle_;
  Tolerance tolerance_;
  bool with_median_;
  Scan scan_;
  RealView reference_;
  RealView variant_;
  RealView oracle_;
  FigureAccumulator accumulator_;
  // sums_[1] belongs to the block that begins at `scanned_ahead_`.
  std::array<ScanSums, 2> sums_{};
  int64_t scanned_ahead_ = -1;
  int64_t median_stride_;
  // The differences sampled for the median. Blocks with no difference only add to `zero_differences_`.
  std::span<double> differences_;
  size_t sampled_ = 0;
  size_t zero_differences_ = 0;
};

// Compares bytes, because a comparison of doubles misses signed zeros, NaN payloads and very large integers.
void count_differing_bits(const Array& reference, const Array& variant, Figures& figures) {
  figures.mismatched = 0;
  if (same_bits(reference, variant)) return;
  const size_t size = size_of(reference.dtype()) / reals_per_element(reference);
  const std::byte* expected = reference.bytes().data();
  const std::byte* actual = variant.bytes().data();
  for (int64_t i = 0; i < figures.elements; ++i) {
    if (std::memcmp(expected + (i * size), actual + (i * size), size) == 0) continue;
    ++figures.mismatched;
    if (figures.worst_index < 0) figures.worst_index = i;
  }
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> available = [] {
    std::vector<InstructionSet> sets{{"plain", scan_plain}};
#ifdef __x86_64__
    // Every CPU with AVX2 also has F16C, which scan_avx2 uses.
    if (__builtin_cpu_supports("avx2")) sets.push_back({"avx2", scan_avx2});
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
      sets.push_back({"avx512", scan_avx512});
#endif
    return sets;
  }();
  return available;
}

Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance, const MeasureOptions& options) {
  for (const Array* other : {&variant, oracle ? &*oracle : &reference}) {
    if (other->shape() != reference.shape() || reals_per_element(*other) != reals_per_element(reference)) {
      throw std::logic_error("tensors that are not aligned cannot be measured");
    }
  }
  const bool exact = tolerance.rule == Rule::bitwise || epsilon_of(reference.dtype()) == 0;
  Tolerance applied = tolerance;
  if (exact) applied.rtol = applied.atol = 0;

  Figures figures = Measurement(reference, variant, oracle ? &*oracle : nullptr, applied, options).run();
  if (exact && variant.dtype() == reference.dtype()) count_differing_bits(reference, variant, figures);
  if (!exact) add_scaled_error(reference, variant, oracle ? &*oracle : nullptr, tolerance, figures);
  if (!exact && oracle) add_element_error(reference, variant, *oracle, tolerance, figures);
  if (figures.worst_index > 0) figures.worst_index /= reals_per_element(reference);
  return figures;
}

Summary summarise(const Array& values) {
  return Measurement(values, values, nullptr, {}, {.with_median = false}).run().reference;
}

}  // namespace lockstep
