#include "cases/matrix.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

template <typename T>
bool allows(const std::vector<T>& values, const T& value) {
  return values.empty() || std::find(values.begin(), values.end(), value) != values.end();
}

bool fits(const Selector::LayoutPattern& pattern, const Layout& layout) {
  if (pattern.wildcards.empty()) return pattern.layout == layout;
  const auto has = [](const std::vector<std::string>& keys, std::string_view key) {
    return std::ranges::count(keys, key) > 0;
  };
  for (const std::string& axis : pattern.wildcards) {
    if (layout.degree(axis) == 1) return false;
  }
  for (const std::string& axis : pattern.named) {
    if (layout.degree(axis) != pattern.layout.degree(axis)) return false;
  }
  if (has(pattern.named, "options") && layout.options != pattern.layout.options) return false;
  return !has(pattern.named, "tp_sequence") || layout.tp_sequence == pattern.layout.tp_sequence;
}

}  // namespace

bool Selector::matches(const Cell& cell) const {
  return allows(seeds, cell.seed) && allows(dtypes, cell.dtype) && allows(batches, cell.batch) &&
         allows(trims, cell.trim) && allows(presets, cell.preset) && allows(patches, cell.patch) &&
         (layouts.empty() || std::ranges::any_of(layouts, [&](const LayoutPattern& pattern) {
            return fits(pattern, cell.layout);
          }));
}

double cell_count(const Matrix& matrix) {
  double count = 1;
  for (const size_t size :
       {matrix.presets.size(), matrix.seeds.size(), matrix.dtypes.size(), matrix.batches.size(),
        matrix.trims.size(), matrix.patches.size(), matrix.layouts.size()}) {
    count *= static_cast<double>(size);
  }
  return count;
}

std::vector<Cell> cells_of(const Matrix& matrix) {
  const auto count = static_cast<size_t>(cell_count(matrix));
  std::vector<Cell> cells;
  cells.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    // The index is a number with one digit for each axis.
    size_t rest = index;
    const auto digit = [&](const auto& axis) {
      return std::exchange(rest, rest / axis.size()) % axis.size();
    };
    Cell cell;
    cell.layout = matrix.layouts[digit(matrix.layouts)].value;
    cell.patch = matrix.patches[digit(matrix.patches)];
    cell.trim = matrix.trims[digit(matrix.trims)];
    cell.batch = matrix.batches[digit(matrix.batches)];
    cell.dtype = matrix.dtypes[digit(matrix.dtypes)];
    cell.seed = matrix.seeds[digit(matrix.seeds)];
    cell.preset = matrix.presets[digit(matrix.presets)];
    if (std::ranges::none_of(matrix.exclude,
                             [&](const Selector& selector) { return selector.matches(cell); })) {
      cells.push_back(std::move(cell));
    }
  }
  return cells;
}

int64_t largest_batch_of(const Matrix& matrix) { return std::ranges::max(matrix.batches); }

}  // namespace lockstep
