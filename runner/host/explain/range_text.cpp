#include "explain/range_text.h"

#include <fmt/format.h>

#include "core/tap_key.h"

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

std::string in_any_block(std::string_view tap) {
  TapKey key = TapKey::parse(tap);
  std::string& path = key.module;
  // The items of a top-level Sequential are not blocks.
  for (size_t start = 0; path.find('.') != std::string::npos && start < path.size();) {
    const size_t end = std::min(path.find('.', start), path.size());
    if (end > start && path.find_first_not_of("0123456789", start) >= end) {
      path.replace(start, end - start, "*");
      break;
    }
    start = end + 1;
  }
  return key.name();
}

}  // namespace lockstep::explain
