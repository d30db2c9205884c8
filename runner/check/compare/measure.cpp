#include "compare/measure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "compare/instruction_sets.h"
#include "compare/median.h"
#include "compare/tally.h"
#include "core/element.h"

namespace lockstep {
namespace {

constexpr int64_t kRowElements = 64;
constexpr int64_t kBlock = 4096;
// Below this, the squares of a block's errors could vanish in float.
constexpr double kLeastFloatScale = 0x1p-20;

int64_t parts_of(const Array& array) { return is_complex(array.dtype()) ? 2 : 1; }

int64_t row_length(const Array& array) {
  int64_t length = parts_of(array);
  for (size_t axis = array.shape().size(); axis > 0 && length < kRowElements; --axis) {
    length *= array.shape()[axis - 1];
  }
  return length;
}

Scanned scanned_as(DType dtype) {
  if (dtype == DType::bfloat16) return Scanned::bfloat16;
  if (dtype == DType::float16) return Scanned::float16;
  if (dtype == DType::float32 || dtype == DType::complex64) return Scanned::float32;
  return dtype == DType::float64 || dtype == DType::complex128 ? Scanned::float64 : Scanned::none;
}

template <typename T>
void widen(const std::byte* bytes, int64_t count, double* wide) {
  const T* source = reinterpret_cast<const T*>(bytes);
  using Through = std::conditional_t<std::is_class_v<T>, float, T>;
  for (int64_t i = 0; i < count; ++i) wide[i] = static_cast<double>(static_cast<Through>(source[i]));
}

// A tensor as real numbers, one after another.
class Reals {
 public:
  explicit Reals(const Array& array) : type_(scanned_as(array.dtype())), bytes_(array.bytes().data()) {
    with_element_type(array.dtype(), [&]<typename T>() {
      widen_ = widen<T>;
      size_ = sizeof(T);
    });
  }

  Scanned type() const { return type_; }
  const std::byte* from(int64_t index) const { return bytes_ + (index * size_); }
  // Valid until the next call.
  const double* as_doubles(Range block) {
    if (type_ == Scanned::float64) return reinterpret_cast<const double*>(from(block.begin));
    widen_(from(block.begin), block.size(), wide_.data());
    return wide_.data();
  }

 private:
  Scanned type_;
  const std::byte* bytes_;
  int64_t size_ = 0;
  void (*widen_)(const std::byte*, int64_t, double*) = nullptr;
  std::array<double, kBlock> wide_;
};

bool all_finite(const ScanSums& sums) {
  return std::isfinite(sums.reference.sum_abs + sums.variant.sum_abs + sums.difference_sum +
                       sums.oracle.total + sums.reference_noise.total + sums.variant_noise.total);
}

bool suits_float(const ScanSums& sums) {
  const double scale =
      std::max({-sums.reference.min, sums.reference.max, -sums.variant.min, sums.variant.max});
  return all_finite(sums) && scale >= kLeastFloatScale && scale < kLeastMaskConstant;
}

// Valid until this thread's next call. Fresh memory would cost more in page faults than the pass itself.
std::span<double> room_for_sample(size_t count) {
  thread_local std::vector<double> room;
  if (room.size() < count) room.resize(count);
  return {room.data(), count};
}

// Takes each block the quickest way that is right for it: a scan in float, a scan in double, or element by
// element. The choice depends on the values alone.
class Measurement {
 public:
  Measurement(const Array& reference, const Array& variant, const Array* oracle, const Tolerance& tolerance,
              const MeasureOptions& options)
      : elements_(reference.size() * parts_of(reference)),
        row_(row_length(reference)),
        has_oracle_(oracle != nullptr),
        tolerance_(tolerance),
        with_median_(options.with_median),
        scan_(options.scan != nullptr ? options.scan : instruction_sets().back().scan),
        reference_(reference),
        variant_(variant),
        oracle_(has_oracle_ ? *oracle : reference),
        tally_(tolerance),
        // An odd stride visits every column of the usual power-of-two rows.
        median_stride_(((elements_ - 1) / kExactMedianElements + 1) | 1),
        differences_(room_for_sample(sampled_before(elements_))) {}

  Figures run() {
    for (int64_t start = 0; start < elements_;) {
      const Range block = block_at(start);
      add(block);
      if (block.end % row_ == 0) tally_.end_row();
      start = block.end;
    }
    Figures figures = tally_.result(has_oracle_);
    if (!with_median_) return figures;
    if (figures.max_difference == 0) {
      figures.median_difference = 0;
    } else if (taken_ + zero_differences_ > 0) {
      std::ranges::fill(differences_.subspan(taken_, zero_differences_), 0);
      figures.median_difference = median_of(differences_.first(taken_ + zero_differences_));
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

  // Whether a scan can read the tensors where they lie.
  bool may_scan_in_place() const {
    const Scanned type = reference_.type();
    if (type != variant_.type() || type == Scanned::none || type == Scanned::float64) return false;
    if (type == Scanned::float32 && (!has_oracle_ || oracle_.type() == Scanned::float64)) return true;
    return sums_in_float() && (!has_oracle_ || oracle_.type() == Scanned::float32);
  }

  ScanBlock to_scan(Range block, Scanned type, Scanned oracle_type, std::array<const void*, 3> data) const {
    const int64_t row = std::min(row_, block.size());
    return {type,
            has_oracle_ ? oracle_type : Scanned::none,
            data[0],
            data[1],
            data[2],
            block.size() / row,
            row,
            tolerance_.rtol,
            tolerance_.atol};
  }

  // Takes the next block along, if that has the same shape.
  ScanSums scan_in_place(Range block) {
    if (block.begin == scanned_ahead_) return sums_[1];
    ScanBlock scanned =
        to_scan(block, reference_.type(), oracle_.type(),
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
    const bool scannable = std::min(row_, block.size()) >= kLeastScanRow;
    if (scannable && may_scan_in_place()) {
      const ScanSums sums = scan_in_place(block);
      if (sums_in_float() ? suits_float(sums) : all_finite(sums)) {
        take_scanned_in_place(block, sums);
        return;
      }
    }
    const double* ours = reference_.as_doubles(block);
    const double* theirs = variant_.as_doubles(block);
    const double* truth = has_oracle_ ? oracle_.as_doubles(block) : ours;
    const auto difference = [&](int64_t i) {
      return std::fabs(theirs[i - block.begin] - ours[i - block.begin]);
    };
    if (scannable) {
      ScanSums sums{};
      scan_(to_scan(block, Scanned::float64, Scanned::float64, {ours, theirs, truth}), &sums);
      if (all_finite(sums)) {
        take(block, sums, difference);
        return;
      }
    }
    for (int64_t i = 0; i < block.size(); ++i) {
      const int64_t index = block.begin + i;
      tally_.add(index, ours[i], theirs[i], truth[i]);
      if (index % median_stride_ == 0 && std::isfinite(difference(index)) && std::isfinite(truth[i]))
        differences_[taken_++] = difference(index);
      if ((index + 1) % row_ == 0) tally_.end_row();
    }
  }

  void take_scanned_in_place(Range block, const ScanSums& sums) {
    const auto take_as = [&]<typename T>(T /*element*/) {
      const T* ours = reinterpret_cast<const T*>(reference_.from(0));
      const T* theirs = reinterpret_cast<const T*>(variant_.from(0));
      take(block, sums, [=](int64_t i) {
        return std::fabs(static_cast<double>(static_cast<float>(theirs[i])) - static_cast<float>(ours[i]));
      });
    };
    if (reference_.type() == Scanned::bfloat16) {
      take_as(BFloat16());
    } else if (reference_.type() == Scanned::float16) {
      take_as(Float16());
    } else {
      take_as(float());
    }
  }

  template <typename Difference>
  void take(Range block, const ScanSums& sums, const Difference& difference) {
    tally_.add(sums, block.size(), row_ <= kBlock);
    if (sums.largest_difference > tally_.largest_difference()) {
      int64_t worst = block.begin;
      double largest = 0;
      for (int64_t i = block.begin; i < block.end; ++i) {
        if (const double each = difference(i); each > largest) std::tie(worst, largest) = std::pair(i, each);
      }
      tally_.note_difference(worst, largest);
    }
    if (!with_median_) return;
    const Range sampled{sampled_before(block.begin), sampled_before(block.end)};
    if (sums.largest_difference == 0) {
      zero_differences_ += sampled.size();
      return;
    }
    double* next = differences_.data() + std::exchange(taken_, taken_ + sampled.size());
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
  Reals reference_;
  Reals variant_;
  Reals oracle_;
  Tally tally_;
  // The second is of the block that begins at `scanned_ahead_`.
  std::array<ScanSums, 2> sums_{};
  int64_t scanned_ahead_ = -1;
  int64_t median_stride_;
  // The median's sample, but for its zeros in blocks that have nothing else.
  std::span<double> differences_;
  size_t taken_ = 0;
  size_t zero_differences_ = 0;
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
                const Tolerance& tolerance, const MeasureOptions& options) {
  for (const Array* other : {&variant, oracle ? &*oracle : &reference}) {
    if (other->shape() != reference.shape() || parts_of(*other) != parts_of(reference)) {
      throw std::logic_error("tensors that are not aligned cannot be measured");
    }
  }
  const bool exact = tolerance.rule == Rule::bitwise || epsilon_of(reference.dtype()) == 0;
  Tolerance applied = tolerance;
  if (exact) applied.rtol = applied.atol = 0;

  Figures figures = Measurement(reference, variant, oracle ? &*oracle : nullptr, applied, options).run();
  if (exact && variant.dtype() == reference.dtype()) count_differing_bits(reference, variant, figures);
  if (figures.worst_index > 0) figures.worst_index /= parts_of(reference);
  return figures;
}

Summary summarise(const Array& values) {
  return Measurement(values, values, nullptr, {}, {.with_median = false}).run().reference;
}

}  // namespace lockstep
