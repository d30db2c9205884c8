#include "explain/range_text.h"

#include <fmt/format.h>

namespace lockstep::explain {

std::string format_ranges(const std::vector<Range>& ranges) {
  constexpr size_t kMaxListed = 8;
  std::string text;
  for (size_t i = 0; i < std::min(ranges.size(), kMaxListed); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", ranges[i].begin);
    if (ranges[i].size() > 1) text += fmt::format("-{}", ranges[i].end - 1);
  }
  return ranges.size() > kMaxListed ? text + ", ..." : text;
}

std::string format_named_ranges(std::string_view noun, const std::vector<Range>& ranges) {
  return fmt::format("{}{} {}", noun, total_size(ranges) == 1 ? "" : "s", format_ranges(ranges));
}

std::vector<Range> as_ranges(const std::vector<int64_t>& indices) {
  std::vector<Range> ranges;
  for (const int64_t index : indices) {
    if (ranges.empty() || ranges.back().end != index) ranges.push_back({index, index});
    ++ranges.back().end;
  }
  return ranges;
}

}  // namespace lockstep::explain
