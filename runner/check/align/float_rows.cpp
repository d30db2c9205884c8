#include "align/float_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "compare/median.h"
#include "core/element.h"

namespace lockstep {
namespace {

// Calls `visit(row, i, value)` for column columns[i] of every `step`-th row.
template <typename Visit>
void for_each_value(const Array& table, const Indices& columns, int64_t step, const Visit& visit) {
  constexpr double kMaskConstant = 1e30;
  const int64_t parts = is_complex(table.dtype()) ? 2 : 1;
  with_element_type(table.dtype(), [&]<typename T>() {
    using Number = std::conditional_t<std::is_class_v<T>, float, T>;
    const auto widen = [](T element) { return static_cast<double>(static_cast<Number>(element)); };
    for (int64_t row = 0; row < table.shape()[0]; row += step) {
      const T* elements = table.as<const T>().data() + (row * table.shape()[1] * parts);
      for (size_t i = 0; i < columns.size(); ++i) {
        const T* element = elements + (columns[i] * parts);
        const double value = parts == 1 ? widen(*element) : widen(*element) + (0.7 * widen(element[1]));
        visit(row, i, std::fabs(value) < kMaskConstant ? value : 0);
      }
    }
  });
}

}  // namespace

Indices first_indices(int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

FloatRows::FloatRows(const Array& table, const Indices& columns, std::span<const double> weights)
    : values_(DType::float32, {table.shape()[0], std::ssize(columns)}),
      data_(values_.as<float>().data()),
      width_(columns.size()) {
  // Sums of squares must stay finite.
  static constexpr double kLargest = 1e15;
  float* target = values_.as<float>().data();
  for_each_value(table, columns, 1, [&](int64_t row, size_t i, double value) {
    const double weighted = weights.empty() ? value : value * weights[i];
    target[(row * width_) + i] = static_cast<float>(std::clamp(weighted, -kLargest, kLargest));
  });
}

std::vector<double> column_weights(const Array& table, const Indices& columns) {
  constexpr int64_t kRowsSampled = 512;
  const int64_t rows = table.shape()[0];
  const int64_t step = 1 + (rows / kRowsSampled);
  const int64_t sampled = (rows + step - 1) / step;
  std::vector<double> sizes(columns.size());
  for_each_value(table, columns, step, [&](int64_t /*row*/, size_t i, double value) {
    sizes[i] += std::fabs(value) / static_cast<double>(sampled);
  });
  std::vector<double> used = sizes;
  std::erase(used, 0.0);
  const double typical = used.empty() ? 1 : median_of(used);
  for (double& size : sizes) size = 1 / std::max(size, typical);
  return sizes;
}

float relative_distance(std::span<const float> a, std::span<const float> b) {
  // Separate sums let the compiler use vector instructions.
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> differences{};
  std::array<float, kLanes> squares{};
  const auto add = [&](size_t start, size_t count) {
    for (size_t lane = 0; lane < count; ++lane) {
      const float difference = a[start + lane] - b[start + lane];
      differences[lane] += difference * difference;
      squares[lane] += b[start + lane] * b[start + lane];
    }
  };
  size_t start = 0;
  for (; start + kLanes <= a.size(); start += kLanes) add(start, kLanes);
  add(start, a.size() - start);
  const float floor = 1e-4F * static_cast<float>(a.size());
  return std::sqrt(std::reduce(differences.begin(), differences.end()) /
                   (std::reduce(squares.begin(), squares.end()) + floor));
}

}  // namespace lockstep
