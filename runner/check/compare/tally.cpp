#include "compare/tally.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

double ratio_of_roots(double numerator, double denominator) {
  return numerator == 0 ? 0 : std::sqrt(numerator) / std::sqrt(denominator);
}

}  // namespace

void Tally::Side::add(double value) {
  if (std::isfinite(value)) {
    add({value, std::fabs(value), value, value}, 1);
  } else {
    ++not_finite;
  }
}

void Tally::Side::add(const ScanSums::Side& more, int64_t elements) {
  sums = {sums.sum + more.sum, sums.sum_abs + more.sum_abs, std::min(sums.min, more.min),
          std::max(sums.max, more.max)};
  finite += elements;
}

Summary Tally::Side::result() const {
  if (finite == 0) return {.not_finite = not_finite};
  return {sums.sum_abs / static_cast<double>(finite), sums.sum, sums.min, sums.max, not_finite};
}

void Tally::Size::add(const ScanSums::Squares& more, bool whole_rows) {
  if (whole_rows) {
    ended = {ended.total + more.total, std::max(ended.largest_row, more.largest_row)};
  } else {
    row += more.total;
  }
}

void Tally::Size::end_row() {
  add({row, row}, true);
  row = 0;
}

void Tally::add(int64_t index, double reference, double variant, double oracle) {
  ++figures_.elements;
  reference_.add(reference);
  variant_.add(variant);
  if (!std::isfinite(reference) || !std::isfinite(variant) || !std::isfinite(oracle)) {
    add_not_finite(index, reference, variant, oracle);
    return;
  }
  const double difference = std::fabs(variant - reference);
  ++finite_;
  difference_sum_ += difference;
  note_difference(index, difference);
  if (difference > tolerance_.atol + (tolerance_.rtol * std::fabs(reference))) ++figures_.mismatched;
  // A mask constant on which both sides agree would swell every norm, and hide any error beside it.
  if (difference == 0 && std::fabs(reference) >= kLeastMaskConstant) return;
  difference_squares_ += difference * difference;
  reference_squares_ += reference * reference;
  oracle_.row += oracle * oracle;
  reference_noise_.row += (reference - oracle) * (reference - oracle);
  variant_noise_.row += (variant - oracle) * (variant - oracle);
}

void Tally::add(const ScanSums& sums, int64_t elements, bool whole_rows) {
  figures_.elements += elements;
  reference_.add(sums.reference, elements);
  variant_.add(sums.variant, elements);
  finite_ += elements;
  difference_sum_ += sums.difference_sum;
  figures_.mismatched += sums.mismatched;
  difference_squares_ += sums.difference_squares;
  reference_squares_ += sums.reference_squares;
  oracle_.add(sums.oracle, whole_rows);
  reference_noise_.add(sums.reference_noise, whole_rows);
  variant_noise_.add(sums.variant_noise, whole_rows);
}

void Tally::note_difference(int64_t index, double difference) {
  if (difference <= largest_difference_) return;
  largest_difference_ = difference;
  if (figures_.new_not_finite == 0) figures_.worst_index = index;
}

void Tally::end_row() {
  for (Size* size : {&oracle_, &reference_noise_, &variant_noise_}) size->end_row();
}

Figures Tally::result(bool has_oracle) const {
  Figures figures = figures_;
  figures.reference = reference_.result();
  figures.variant = variant_.result();
  if (finite_ > 0) {
    figures.max_difference = largest_difference_;
    figures.mean_difference = difference_sum_ / static_cast<double>(finite_);
  }
  figures.relative_error = ratio_of_roots(difference_squares_, reference_squares_);
  if (has_oracle) {
    figures.reference_error = overflowed_ ? std::numeric_limits<double>::infinity()
                                          : ratio_of_roots(reference_noise_.ended.total, oracle_.ended.total);
    figures.noise_ratio =
        std::max(noise_ratio(&ScanSums::Squares::total), noise_ratio(&ScanSums::Squares::largest_row) / 2);
  }
  return figures;
}

void Tally::add_not_finite(int64_t index, double reference, double variant, double oracle) {
  const bool overflowed = std::isfinite(reference) != std::isfinite(oracle);
  overflowed_ = overflowed_ || overflowed;
  if (reference != variant) ++figures_.mismatched;
  const bool alike = reference == variant || (std::isnan(reference) && std::isnan(variant));
  // Where the reference alone overflowed, the variant need not follow it.
  const bool fault = std::isfinite(reference) ? !std::isfinite(variant) : !alike && !overflowed;
  if (fault && figures_.new_not_finite++ == 0) figures_.worst_index = index;
}

double Tally::noise_ratio(double ScanSums::Squares::* size) const {
  const double floor = tolerance_.epsilon * tolerance_.epsilon * (oracle_.ended.*size);
  return ratio_of_roots(variant_noise_.ended.*size, std::max(reference_noise_.ended.*size, floor));
}

}  // namespace lockstep
