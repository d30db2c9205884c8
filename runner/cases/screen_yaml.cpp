#include "cases/screen_yaml.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/limits.h"

namespace lockstep {
namespace {

// Brackets in strings are counted too, hence the wide margin. The exact limit is held on the tree.
constexpr size_t kMostOpenBrackets = 16 * limits::kNesting;
// It comes with text that is copied from a web page.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

std::optional<TextFault> check_indent(std::string_view line, const Mark& start) {
  const size_t indent = line.find_first_not_of(' ');
  const Mark at{start.source, start.offset + indent};
  if (line[indent] == '\t') return TextFault{at, "this line is indented with a tab; YAML takes only spaces"};
  if (!line.substr(indent).starts_with(kNoBreakSpace)) return std::nullopt;
  return TextFault{at, "this line is indented with a no-break space; YAML takes only plain spaces"};
}

}  // namespace

std::string nesting_message() {
  return fmt::format("nesting is over the limit of {} levels", limits::kNesting);
}

std::optional<TextFault> screen_yaml(const Mark& start) {
  const std::string_view text = start.source->text();
  size_t brackets = 0;
  Mark over_limit = start;
  for (size_t begin = start.offset, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view line = text.substr(begin, end - begin);
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string_view::npos || line[first] == '#') continue;
    // Indentation means nothing inside brackets, and JSON is often indented with tabs.
    if (auto fault = check_indent(line, {start.source, begin}); fault && brackets == 0) return fault;
    for (size_t at = begin; at < end; ++at) {
      const char letter = text[at];
      if ((letter == ']' || letter == '}') && brackets > 0) --brackets;
      if (letter != '[' && letter != '{') continue;
      if (++brackets == limits::kNesting + 1) over_limit.offset = at;
      if (brackets > kMostOpenBrackets) return TextFault{over_limit, nesting_message()};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
