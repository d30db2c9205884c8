#include "compare/measure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "core/element.h"

namespace lockstep {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kRowElements = 64;
constexpr int64_t kChunk = 512;
// The usual stand-ins for minus infinity start at -1e4.
constexpr double kLeastMaskConstant = 8192;

using Chunk = std::array<double, kChunk>;

int64_t parts_of(const Array& array) { return is_complex(array.dtype()) ? 2 : 1; }

void load(const Array& array, Range range, Chunk& chunk) {
  with_element_type(array.dtype(), [&]<typename T>() {
    const T* source = array.as<const T>().data() + range.begin;
    for (int64_t i = 0; i < range.size(); ++i) {
      if constexpr (std::is_class_v<T>) {
        chunk[i] = static_cast<float>(source[i]);
      } else {
        chunk[i] = static_cast<double>(source[i]);
      }
    }
  });
}

int64_t row_length(const Array& array) {
  int64_t length = parts_of(array);
  for (size_t axis = array.shape().size(); axis > 0 && length < kRowElements; --axis) {
    length *= array.shape()[axis - 1];
  }
  return length;
}

double ratio(double numerator, double denominator) { return numerator == 0 ? 0 : numerator / denominator; }

class SummarySum {
 public:
  void add(double value) {
    if (!std::isfinite(value)) {
      ++not_finite_;
      return;
    }
    ++count_;
    sum_ += value;
    sum_abs_ += std::fabs(value);
    min_ = std::min(min_, value);
    max_ = std::max(max_, value);
  }

  Summary result() const {
    if (count_ == 0) return {.not_finite = not_finite_};
    return {sum_abs_ / static_cast<double>(count_), sum_, min_, max_, not_finite_};
  }

 private:
  int64_t count_ = 0;
  int64_t not_finite_ = 0;
  double sum_ = 0;
  double sum_abs_ = 0;
  double min_ = kInfinity;
  double max_ = -kInfinity;
};

// A tensor's two sizes: its L2 norm and its largest row norm.
class Size {
 public:
  void add(double value) { row_ += value * value; }
  void end_row() {
    total_ += row_;
    largest_row_ = std::max(largest_row_, row_);
    row_ = 0;
  }
  double whole() const { return std::sqrt(total_); }
  double largest_row() const { return std::sqrt(largest_row_); }

 private:
  double row_ = 0;
  double total_ = 0;
  double largest_row_ = 0;
};

class Measurement {
 public:
  Measurement(const Tolerance& tolerance, int64_t elements)
      // An odd stride visits every column of the usual power-of-two rows.
      : tolerance_(tolerance), median_stride_(((elements - 1) / kExactMedianElements + 1) | 1) {
    figures_.elements = elements;
    differences_.reserve((elements / median_stride_) + 1);
  }

  // Without an oracle, pass the reference in its place.
  void add(int64_t index, double reference, double variant, double oracle) {
    reference_.add(reference);
    variant_.add(variant);
    if (!std::isfinite(reference) || !std::isfinite(variant) || !std::isfinite(oracle)) {
      add_not_finite(index, reference, variant, oracle);
      return;
    }
    const double difference = std::fabs(variant - reference);
    ++finite_;
    difference_sum_ += difference;
    if (difference > largest_difference_) {
      largest_difference_ = difference;
      if (figures_.new_not_finite == 0) figures_.worst_index = index;
    }
    if (difference > tolerance_.atol + (tolerance_.rtol * std::fabs(reference))) ++figures_.mismatched;
    if (index >= next_median_index_) {
      differences_.push_back(difference);
      next_median_index_ += median_stride_;
    }
    // A mask constant on which both sides agree would swell every norm, and hide any error beside it.
    if (difference == 0 && std::fabs(reference) >= kLeastMaskConstant) return;
    difference_.add(difference);
    reference_size_.add(reference);
    oracle_size_.add(oracle);
    reference_noise_.add(reference - oracle);
    variant_noise_.add(variant - oracle);
  }

  void end_row() {
    for (Size* size : {&difference_, &reference_size_, &oracle_size_, &reference_noise_, &variant_noise_}) {
      size->end_row();
    }
  }

  Figures result(bool has_oracle) {
    figures_.reference = reference_.result();
    figures_.variant = variant_.result();
    if (finite_ > 0) {
      figures_.max_difference = largest_difference_;
      figures_.mean_difference = difference_sum_ / static_cast<double>(finite_);
      figures_.median_difference = median();
    }
    figures_.relative_error = ratio(difference_.whole(), reference_size_.whole());
    if (has_oracle) {
      figures_.reference_error =
          overflowed_ ? kInfinity : ratio(reference_noise_.whole(), oracle_size_.whole());
      figures_.noise_ratio = std::max(noise_ratio(&Size::whole), noise_ratio(&Size::largest_row) / 2);
    }
    return figures_;
  }

 private:
  void add_not_finite(int64_t index, double reference, double variant, double oracle) {
    const bool overflowed = std::isfinite(reference) != std::isfinite(oracle);
    overflowed_ = overflowed_ || overflowed;
    if (reference != variant) ++figures_.mismatched;
    const bool alike = reference == variant || (std::isnan(reference) && std::isnan(variant));
    // Where the reference alone overflowed, the variant need not follow it.
    const bool fault = std::isfinite(reference) ? !std::isfinite(variant) : !alike && !overflowed;
    if (fault && figures_.new_not_finite++ == 0) figures_.worst_index = index;
  }

  double noise_ratio(double (Size::*size)() const) const {
    return ratio((variant_noise_.*size)(),
                 std::max((reference_noise_.*size)(), tolerance_.epsilon * (oracle_size_.*size)()));
  }

  double median() {
    if (differences_.empty()) return kNoFigure;
    if (largest_difference_ == 0) return 0;
    const auto middle = differences_.begin() + static_cast<std::ptrdiff_t>(differences_.size() / 2);
    std::ranges::nth_element(differences_, middle);
    if (differences_.size() % 2 == 1) return *middle;
    return (*std::max_element(differences_.begin(), middle) + *middle) / 2;
  }

  Tolerance tolerance_;
  int64_t median_stride_;
  int64_t next_median_index_ = 0;
  std::vector<double> differences_;
  Figures figures_;
  SummarySum reference_;
  SummarySum variant_;
  int64_t finite_ = 0;
  double difference_sum_ = 0;
  double largest_difference_ = 0;
  bool overflowed_ = false;
  Size difference_;
  Size reference_size_;
  Size oracle_size_;
  Size reference_noise_;
  Size variant_noise_;
};

// Doubles can't tell apart signed zeros, NaN payloads or very large integers.
void count_differing_bits(const Array& reference, const Array& variant, Figures& figures) {
  figures.mismatched = 0;
  if (same_bits(reference, variant)) return;
  const size_t size = size_of(reference.dtype()) / parts_of(reference);
  const std::byte* ours = reference.bytes().data();
  const std::byte* theirs = variant.bytes().data();
  for (int64_t i = 0; i < figures.elements; ++i) {
    if (std::memcmp(ours + (i * size), theirs + (i * size), size) == 0) continue;
    ++figures.mismatched;
    if (figures.worst_index < 0) figures.worst_index = i;
  }
}

}  // namespace

Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance) {
  for (const Array& other : {variant, oracle.value_or(reference)}) {
    if (other.shape() != reference.shape() || parts_of(other) != parts_of(reference)) {
      throw std::logic_error("tensors that are not aligned cannot be measured");
    }
  }
  const bool exact = tolerance.rule == Rule::bitwise || epsilon_of(reference.dtype()) == 0;
  Tolerance applied = tolerance;
  if (exact) applied.rtol = applied.atol = 0;

  const int64_t elements = reference.size() * parts_of(reference);
  const int64_t row = row_length(reference);
  Measurement measurement(applied, elements);
  Chunk ours;
  Chunk theirs;
  Chunk wide;
  const Chunk& truth = oracle ? wide : ours;
  int64_t row_end = row;
  for (int64_t start = 0; start < elements; start += kChunk) {
    const Range range{start, std::min(elements, start + kChunk)};
    load(reference, range, ours);
    load(variant, range, theirs);
    if (oracle) load(*oracle, range, wide);
    for (int64_t i = 0; i < range.size(); ++i) {
      measurement.add(start + i, ours[i], theirs[i], truth[i]);
      if (start + i + 1 == row_end) {
        measurement.end_row();
        row_end += row;
      }
    }
  }
  Figures figures = measurement.result(oracle.has_value());
  if (exact && variant.dtype() == reference.dtype()) count_differing_bits(reference, variant, figures);
  if (figures.worst_index > 0) figures.worst_index /= parts_of(reference);
  return figures;
}

Summary summarise(const Array& values) {
  const int64_t elements = values.size() * parts_of(values);
  SummarySum summary;
  Chunk chunk;
  for (int64_t start = 0; start < elements; start += kChunk) {
    const Range range{start, std::min(elements, start + kChunk)};
    load(values, range, chunk);
    for (int64_t i = 0; i < range.size(); ++i) summary.add(chunk[i]);
  }
  return summary.result();
}

}  // namespace lockstep
