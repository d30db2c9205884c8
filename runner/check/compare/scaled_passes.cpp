// The passes that scaled_error.cpp asks for.

#include <array>
#include <bit>
#include <cmath>

#include "compare/pass.h"
#include "compare/real_view.h"

namespace lockstep {
namespace {

SquaredNorms squares_of(double reference, double variant, double oracle) {
  const auto square = [](double x) { return x * x; };
  return {square(reference),          square(variant - reference), square(oracle),
          square(reference - oracle), square(variant - oracle),    square(square(reference))};
}

int64_t exponent_of(double magnitude) {
  return static_cast<int64_t>(std::bit_cast<uint64_t>(magnitude) >> 52U);
}

class ScaledPass {
 public:
  ScaledPass(const TensorPart& part, const Pass& pass, const ScaledScans& scans)
      : part_(part),
        pass_(pass),
        scans_(scans),
        columns_((part.shape.empty() ? 1 : part.shape.back()) * reals_per_element(part.reference)),
        reference_(part.reference),
        variant_(part.variant),
        oracle_(part.oracle.value_or(part.reference)) {}

  PassSums run() && {
    if (pass_.kind == Pass::Kind::columns) {
      sums_.columns.resize(columns_);
      for_each_block(columns_, [&](Interval block) { add_columns(block); });
    } else if (pass_.kind == Pass::Kind::octaves) {
      sums_.octaves.resize(2048);
      for_each_block(RealView::kBlock, [&](Interval block) { add_octaves(block); });
    } else if (pass_.kind == Pass::Kind::rows) {
      sums_.by_cluster.resize(pass_.clusters.size());
      for_each_block(columns_, [&](Interval block) { add_row(block); });
    } else {
      const std::vector<double> ones(RealView::kBlock, 1);
      for_each_block(RealView::kBlock, [&](Interval block) { add_largest(block, ones.data()); });
    }
    return std::move(sums_);
  }

 private:
  // No block crosses a multiple of `row`.
  template <typename Visit>
  void for_each_block(int64_t row, const Visit& visit) const {
    for (const Interval& interval : part_.intervals) {
      const int64_t end = std::min(interval.end(), pass_.elements);
      for (int64_t start = interval.index; start < end;) {
        const int64_t size = std::min({RealView::kBlock, row - (start % row), end - start});
        visit(interval.within({start, start + size}));
        start += size;
      }
    }
  }

  static ScanInput input_of(RealView& view, int64_t first, int64_t size) {
    if (view.type() != ScanType::none) return {view.type(), view.from(first)};
    return {ScanType::float64, view.as_doubles({first, first + size})};
  }

  // Scans the start of a block, unless that has a cluster's element or one that is not finite. Then calls
  // `visit(index, reference, variant, oracle)` for each finite element of the rest.
  template <typename Add, typename Visit>
  void scan_or_visit(Interval block, const double* weights, const Add& add, const Visit& visit) {
    if (const int64_t size = block.size - (block.size % kScaledStep); size > 0) {
      const RowSums sums =
          scans_.row(input_of(reference_, block.stored, size), input_of(variant_, block.own, size),
                     input_of(oracle_, block.stored, size), size, weights);
      if (std::isfinite(sums.variant_noise + sums.reference_noise) &&
          sums.largest_reference < pass_.threshold()) {
        add(sums);
        block = block.within({block.index + size, block.end()});
      }
    }
    if (block.size == 0) return;
    const Range all{0, block.size};
    const double* expected = reference_.as_doubles(all.shifted(block.stored));
    const double* actual = variant_.as_doubles(all.shifted(block.own));
    const double* exact = oracle_.as_doubles(all.shifted(block.stored));
    for (int64_t i = 0; i < block.size; ++i) {
      if (std::isfinite(expected[i]) && std::isfinite(actual[i]) && std::isfinite(exact[i]))
        visit(block.index + i, expected[i], actual[i], exact[i]);
    }
  }

  void add_columns(Interval block) {
    const int64_t top = exponent_of(pass_.largest);
    const int64_t size = block.size - (block.size % kScaledStep);
    double* squares = &sums_.columns[block.index % columns_];
    if (size > 0) {
      sums_.octave_mask |=
          scans_.columns(input_of(reference_, block.stored, size), size, pass_.threshold(), top, squares);
    }
    for (int64_t i = size; i < block.size; ++i) {
      const double value = std::fabs(reference_.at(block.stored + i));
      if (!(value < pass_.threshold())) continue;
      squares[i] += value * value;
      sums_.octave_mask |= uint64_t{1} << std::clamp<int64_t>(top - exponent_of(value), 0, 63);
    }
  }

  void add_octaves(Interval block) {
    const double* values = reference_.as_doubles({block.stored, block.stored + block.size});
    for (int64_t i = 0; i < block.size; ++i) {
      const double size = std::fabs(values[i]);
      if (std::isfinite(size)) sums_.octaves[exponent_of(size)].add({1, size, size});
    }
  }

  void add_row(Interval block) {
    if (const int64_t index = block.index / columns_; sums_.rows.empty() || sums_.rows.back().index != index)
      sums_.rows.push_back({index});
    SquaredNorms& row = sums_.rows.back().norms;
    const int64_t start = sums_.rows.back().index * columns_;
    const auto add = [&](const RowSums& sums) {
      row.add({sums.reference, sums.difference, sums.oracle, sums.reference_noise, sums.variant_noise,
               sums.fourth});
      sums_.unscaled.add({.reference = sums.unscaled, .fourth = sums.unscaled_fourth});
    };
    const auto visit = [&](int64_t index, double expected, double actual, double exact) {
      sums_.unscaled.add(squares_of(expected, expected, expected));
      if (std::fabs(expected) < pass_.threshold()) {
        row.add(squares_of(expected, actual, exact), pass_.weights[index - start]);
        return;
      }
      const auto least = std::ranges::lower_bound(pass_.clusters, std::fabs(expected), std::greater());
      // A mask of `finfo(dtype).min` has another value in the oracle.
      const double centre = std::fabs(exact / expected) > 2 ? expected : exact;
      sums_.by_cluster[least - pass_.clusters.begin()].add(
          squares_of(expected / *least, actual / *least, centre / *least));
    };
    scan_or_visit(block, &pass_.weights[block.index - start], add, visit);
  }

  void add_largest(Interval block, const double* ones) {
    const auto note = [&](double size, double noise, double error) {
      sums_.largest_noise = std::max({sums_.largest_noise, pass_.tolerance.epsilon * size, noise});
      sums_.largest_error = std::max(sums_.largest_error, error);
    };
    scan_or_visit(
        block, ones,
        [&](const RowSums& sums) {
          note(sums.largest_reference, sums.largest_reference_noise, sums.largest_variant_noise);
        },
        [&](int64_t /*index*/, double expected, double actual, double exact) {
          if (std::fabs(expected) < pass_.threshold())
            note(std::fabs(expected), std::fabs(expected - exact), std::fabs(actual - exact));
        });
  }

  const TensorPart& part_;
  const Pass& pass_;
  const ScaledScans& scans_;
  int64_t columns_;
  RealView reference_;
  RealView variant_;
  RealView oracle_;
  PassSums sums_;
};

}  // namespace

PassSums run_scaled_pass(const TensorPart& part, const Pass& pass, const ScaledScans& scans) {
  return ScaledPass(part, pass, scans).run();
}

}  // namespace lockstep
