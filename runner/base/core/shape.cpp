#include "core/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <numeric>

namespace lockstep {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

int64_t total_size(const std::vector<Range>& ranges) {
  int64_t total = 0;
  for (const Range& range : ranges) total += range.size();
  return total;
}

std::vector<Range> consecutive_ranges(const std::vector<int64_t>& indices) {
  std::vector<Range> ranges;
  for (const int64_t index : indices) {
    if (ranges.empty() || ranges.back().end != index) ranges.push_back({index, index});
    ++ranges.back().end;
  }
  return ranges;
}

std::vector<Range> split_segments(const std::vector<int64_t>& extents, int64_t parts, int64_t index) {
  std::vector<Range> ranges;
  int64_t start = 0;
  for (const int64_t extent : extents) {
    ranges.push_back(split_range(extent, parts, index).shifted(start));
    start += extent;
  }
  return ranges;
}

}  // namespace lockstep
