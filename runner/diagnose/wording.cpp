#include "diagnose/wording.h"

#include <fmt/format.h>

namespace lockstep::explain {

std::string listed(const std::vector<Range>& ranges) {
  constexpr size_t kMostListed = 8;
  std::string text;
  for (size_t i = 0; i < std::min(ranges.size(), kMostListed); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", ranges[i].begin);
    if (ranges[i].size() > 1) text += fmt::format("-{}", ranges[i].end - 1);
  }
  return ranges.size() > kMostListed ? text + ", ..." : text;
}

std::string numbered(std::string_view noun, const std::vector<Range>& ranges) {
  return fmt::format("{}{} {}", noun, total_size(ranges) == 1 ? "" : "s", listed(ranges));
}

std::vector<Range> as_ranges(const std::vector<int64_t>& indices) {
  std::vector<Range> ranges;
  for (const int64_t index : indices) {
    if (ranges.empty() || ranges.back().end != index) ranges.push_back({index, index});
    ++ranges.back().end;
  }
  return ranges;
}

std::string in_any_block(std::string_view path) {
  for (size_t start = 0; start < path.size();) {
    const size_t end = std::min(path.find_first_of(".#[", start), path.size());
    const bool is_last = end == path.size() || path[end] != '.';
    // The items of a top-level Sequential are no blocks.
    if (is_last && start == 0) break;
    if (end > start && path.find_first_not_of("0123456789", start) >= end)
      return fmt::format("{}*{}", path.substr(0, start), path.substr(end));
    if (is_last) break;
    start = end + 1;
  }
  return std::string(path);
}

}  // namespace lockstep::explain
