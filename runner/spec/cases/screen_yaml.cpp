#include "cases/screen_yaml.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "cases/limits.h"

namespace lockstep {
namespace {

// The margin is wide because brackets in strings count too. The exact limit is checked on the parsed tree.
constexpr size_t kMaxOpenBrackets = 16 * limits::kNesting;
// Text copied from a web page often contains this.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

constexpr std::string_view kTabIndent = "this line is indented with a tab; YAML takes only spaces";
constexpr std::string_view kNoBreakIndent =
    "this line is indented with a no-break space; YAML takes only plain spaces";
constexpr std::string_view kNoBreakAtKey = "a no-break space follows this key; YAML takes only plain spaces";
constexpr std::string_view kCodeFence = "this line is a Markdown code fence, not YAML; remove it";

// True if `text` ends with an unquoted key, with or without its colon.
bool ends_with_key(std::string_view text) {
  const auto in_key = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  if (text.ends_with(':')) text.remove_suffix(1);
  const size_t size = text.size();
  while (!text.empty() && in_key(text.back())) text.remove_suffix(1);
  const size_t lead = text.find_last_not_of(" \t-");
  return text.size() < size && (lead == std::string_view::npos || text[lead] == '{' || text[lead] == ',');
}

class Screen {
 public:
  explicit Screen(const Mark& start) : source_(start.source), over_limit_(start) {}

  // Returns false when the nesting is so deep that the scan should stop.
  bool check_line(std::string_view line, size_t offset) {
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string_view::npos || line[first] == '#') return true;
    if (line.starts_with("```")) {
      note(kCodeFence, offset);
      return true;
    }
    check_spaces(line, offset);
    return count_brackets(line, offset);
  }

  std::vector<Diagnostic> errors() const {
    if (brackets_ > kMaxOpenBrackets) return {{over_limit_.location(), nesting_message()}};
    std::vector<Diagnostic> all;
    for (const auto& [message, offset, more] : seen_) {
      const std::string rest = more == 0 ? "" : fmt::format(" (and {} more below)", more);
      all.push_back({source_->locate(offset), std::string(message) + rest});
    }
    return all;
  }

 private:
  struct Seen {
    std::string_view message;
    size_t offset = 0;
    int64_t more = 0;
  };

  void note(std::string_view message, size_t offset) {
    const auto found = std::ranges::find(seen_, message, &Seen::message);
    if (found == seen_.end()) {
      seen_.push_back({message, offset});
    } else {
      ++found->more;
    }
  }

  void check_spaces(std::string_view line, size_t offset) {
    size_t at = line.find_first_not_of(' ');
    // Indentation means nothing inside brackets, and JSON is often indented with tabs.
    if (brackets_ == 0 && line[at] == '\t') note(kTabIndent, offset + at);
    if (brackets_ == 0 && line.substr(at).starts_with(kNoBreakSpace)) note(kNoBreakIndent, offset + at);

    // After a quote or a '#', a no-break space may be intended.
    const size_t end = line.find_first_of("\"'#");
    for (at = line.find(kNoBreakSpace); at < end; at = line.find(kNoBreakSpace, at + 1)) {
      const std::string_view before = line.substr(0, at);
      const bool by_colon = before.ends_with(':') || line.substr(at + kNoBreakSpace.size()).starts_with(':');
      if (by_colon && ends_with_key(before)) note(kNoBreakAtKey, offset + at);
    }
  }

  bool count_brackets(std::string_view line, size_t offset) {
    for (size_t at = 0; at < line.size() && brackets_ <= kMaxOpenBrackets; ++at) {
      const char letter = line[at];
      if ((letter == ']' || letter == '}') && brackets_ > 0) --brackets_;
      if (letter != '[' && letter != '{') continue;
      if (++brackets_ == limits::kNesting + 1) over_limit_.offset = offset + at;
    }
    return brackets_ <= kMaxOpenBrackets;
  }

  const Source* source_;
  Mark over_limit_;
  size_t brackets_ = 0;
  std::vector<Seen> seen_;
};

}  // namespace

std::string nesting_message() {
  return fmt::format("nesting is over the limit of {} levels", limits::kNesting);
}

std::vector<Diagnostic> screen_yaml(const Mark& start) {
  const std::string_view text = start.source->text();
  Screen screen(start);
  for (size_t begin = start.offset, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    if (!screen.check_line(text.substr(begin, end - begin), begin)) break;
  }
  return screen.errors();
}

}  // namespace lockstep
