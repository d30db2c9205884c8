#include "compare/accumulator.h"

#include <algorithm>
#include <utility>

namespace lockstep {

void FigureAccumulator::Stats::add(double value) {
  if (std::isfinite(value)) {
    add({value, std::fabs(value), value, value}, 1);
  } else {
    ++not_finite;
  }
}

void FigureAccumulator::Stats::add(const ScanSums::Side& other, int64_t elements) {
  sums = {sums.sum + other.sum, sums.sum_abs + other.sum_abs, std::min(sums.min, other.min),
          std::max(sums.max, other.max)};
  finite += elements;
}

Summary FigureAccumulator::Stats::result() const {
  if (finite == 0) return {.not_finite = not_finite};
  return {sums.sum_abs / static_cast<double>(finite), sums.sum, sums.min, sums.max, not_finite};
}

void FigureAccumulator::Norms::add(const ScanSums::Squares& other, bool whole_rows) {
  if (whole_rows) {
    completed = {completed.total + other.total, std::max(completed.largest_row, other.largest_row)};
  } else {
    row += other.total;
  }
}

void FigureAccumulator::add(int64_t index, double reference, double variant, double oracle) {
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
  track_largest(index, difference);
  if (difference > tolerance_.atol + (tolerance_.rtol * std::fabs(reference))) ++figures_.mismatched;
  difference_squares_ += difference * difference;
  reference_squares_ += reference * reference;
  oracle_.row += oracle * oracle;
  reference_noise_.row += (reference - oracle) * (reference - oracle);
  variant_noise_.row += (variant - oracle) * (variant - oracle);
}

void FigureAccumulator::add(const ScanSums& sums, int64_t elements, bool whole_rows) {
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

void FigureAccumulator::track_largest(int64_t index, double difference) {
  if (difference <= largest_difference_) return;
  largest_difference_ = difference;
  if (figures_.new_not_finite == 0) figures_.worst_index = index;
}

FigureAccumulator::Row FigureAccumulator::take_row() {
  return {std::exchange(oracle_.row, 0), std::exchange(reference_noise_.row, 0),
          std::exchange(variant_noise_.row, 0)};
}

void FigureAccumulator::add_row(const Row& row) {
  oracle_.add({row[0], row[0]}, true);
  reference_noise_.add({row[1], row[1]}, true);
  variant_noise_.add({row[2], row[2]}, true);
}

void FigureAccumulator::add(const FigureAccumulator& other) {
  // The worst element is the first that is newly not finite, or else the first of the largest difference.
  const auto severity = [](const FigureAccumulator& each) {
    return std::pair(each.figures_.new_not_finite > 0 ? HUGE_VAL : each.largest_difference_,
                     -each.figures_.worst_index);
  };
  if (severity(other) > severity(*this)) figures_.worst_index = other.figures_.worst_index;
  largest_difference_ = std::max(largest_difference_, other.largest_difference_);
  figures_.elements += other.figures_.elements;
  figures_.mismatched += other.figures_.mismatched;
  figures_.new_not_finite += other.figures_.new_not_finite;
  for (const auto side : {&FigureAccumulator::reference_, &FigureAccumulator::variant_}) {
    (this->*side).add((other.*side).sums, (other.*side).finite);
    (this->*side).not_finite += (other.*side).not_finite;
  }
  finite_ += other.finite_;
  difference_sum_ += other.difference_sum_;
  overflowed_ = overflowed_ || other.overflowed_;
  difference_squares_ += other.difference_squares_;
  reference_squares_ += other.reference_squares_;
  oracle_.add(other.oracle_.completed, true);
  reference_noise_.add(other.reference_noise_.completed, true);
  variant_noise_.add(other.variant_noise_.completed, true);
}

Figures FigureAccumulator::result(bool has_oracle) const {
  Figures figures = figures_;
  figures.reference = reference_.result();
  figures.variant = variant_.result();
  if (finite_ > 0) {
    figures.max_difference = largest_difference_;
    figures.mean_difference = difference_sum_ / static_cast<double>(finite_);
  }
  figures.relative_error = ratio_of_roots(difference_squares_, reference_squares_);
  if (has_oracle) {
    figures.reference_error =
        overflowed_ ? HUGE_VAL : ratio_of_roots(reference_noise_.completed.total, oracle_.completed.total);
    figures.noise_ratio =
        std::max(noise_ratio(&ScanSums::Squares::total), noise_ratio(&ScanSums::Squares::largest_row) / 2);
  }
  return figures;
}

void FigureAccumulator::add_not_finite(int64_t index, double reference, double variant, double oracle) {
  const bool overflowed = std::isfinite(reference) != std::isfinite(oracle);
  overflowed_ = overflowed_ || overflowed;
  if (reference != variant) ++figures_.mismatched;
  const bool same = reference == variant || (std::isnan(reference) && std::isnan(variant));
  // If the reference overflowed and the oracle did not, the variant may have any value.
  const bool is_new = std::isfinite(reference) ? !std::isfinite(variant) : !same && !overflowed;
  if (is_new && figures_.new_not_finite++ == 0) figures_.worst_index = index;
}

double FigureAccumulator::noise_ratio(double ScanSums::Squares::* norm) const {
  const double floor = tolerance_.epsilon * tolerance_.epsilon * (oracle_.completed.*norm);
  return ratio_of_roots(variant_noise_.completed.*norm, std::max(reference_noise_.completed.*norm, floor));
}

}  // namespace lockstep
