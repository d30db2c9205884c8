#pragma once

// Tensor shapes and index ranges.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
// "[1, 16, 64]"
std::string to_string(const Shape& shape);

// The half-open range [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool contains(int64_t index) const { return begin <= index && index < end; }
  Range shifted(int64_t by) const { return {begin + by, end + by}; }
  bool operator==(const Range&) const = default;
};

int64_t total_size(const std::vector<Range>& ranges);
// Groups sorted indices into ranges: {0, 1, 2, 5} gives [0, 3) and [5, 6).
std::vector<Range> consecutive_ranges(const std::vector<int64_t>& indices);

// Returns part `index` of `parts`, split like `torch.tensor_split`: the first parts get the remainder.
constexpr Range split_range(int64_t extent, int64_t parts, int64_t index) {
  const auto edge = [&](int64_t i) { return (i * (extent / parts)) + std::min(i, extent % parts); };
  return {edge(index), edge(index + 1)};
}

// Splits each of several concatenated segments with split_range(), and returns part `index` of each.
std::vector<Range> split_segments(const std::vector<int64_t>& extents, int64_t parts, int64_t index);

}  // namespace lockstep
