#pragma once

#include <span>
#include <vector>

#include "core/array.h"

namespace lockstep {

// Stands for a row or column that has no counterpart in the reference.
inline constexpr int64_t kUnmapped = -1;
using Indices = std::vector<int64_t>;

// 0, 1, …, count - 1.
Indices first_indices(int64_t count);

// Rows of floats, in which to look values up. They only propose a map: the verdict reads the original values.
class FloatRows {
 public:
  FloatRows() = default;
  // Takes `columns` of a two-dimensional array, each times its weight if there are weights. NaNs, infinities
  // and mask constants become 0, and a complex number becomes a mix of its parts.
  FloatRows(const Array& table, const Indices& columns, std::span<const double> weights = {});

  int64_t rows() const { return values_.shape().front(); }
  int64_t width() const { return values_.shape().back(); }
  std::span<const float> row(int64_t index) const { return {data_ + (index * width_), width_}; }

 private:
  Array values_;
  const float* data_ = nullptr;
  size_t width_ = 0;
};

// Returns weights that bring typical values to 1, and outlier channels down to the level of the others.
std::vector<double> column_weights(const Array& table, const Indices& columns);

// |a - b| / |b|, where a row that is far smaller than a typical one counts as larger than it is.
float relative_distance(std::span<const float> a, std::span<const float> b);

}  // namespace lockstep
