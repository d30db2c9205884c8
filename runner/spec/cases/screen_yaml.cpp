#include "cases/screen_yaml.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "cases/limits.h"

namespace lockstep {
namespace {

// Brackets in strings are counted too, hence the wide margin. The exact limit is held on the tree.
constexpr size_t kMostOpenBrackets = 16 * limits::kNesting;
// It comes with text that is copied from a web page.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

constexpr std::string_view kTabIndent = "this line is indented with a tab; YAML takes only spaces";
constexpr std::string_view kNoBreakIndent =
    "this line is indented with a no-break space; YAML takes only plain spaces";
constexpr std::string_view kNoBreakAtKey = "a no-break space follows this key; YAML takes only plain spaces";
constexpr std::string_view kCodeFence = "this line is a Markdown code fence, not YAML; remove it";

// Whether `text` ends with a bare key, or with one and its colon.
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
  explicit Screen(const Mark& start) : start_(start), over_limit_(start) {}

  // False once there is no point in going on.
  bool take(std::string_view line, size_t offset) {
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string_view::npos || line[first] == '#') {
      mended_ += line;
    } else if (line.starts_with("```")) {
      note(kCodeFence, offset);
    } else {
      mend(line, offset);
      if (!count_brackets(line, offset)) return false;
    }
    mended_ += '\n';
    return true;
  }

  Screening finish() {
    if (brackets_ > kMostOpenBrackets) return {{{over_limit_, nesting_message()}}};
    Screening result;
    for (const auto& [message, offset, more] : seen_) {
      const std::string rest = more == 0 ? "" : fmt::format(" (and {} more below)", more);
      result.faults.push_back({{start_.source, offset}, std::string(message) + rest});
    }
    if (!seen_.empty()) result.mended = std::move(mended_);
    return result;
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

  void mend(std::string_view line, size_t offset) {
    size_t at = line.find_first_not_of(' ');
    // Indentation means nothing inside brackets, and JSON is often indented with tabs.
    if (brackets_ == 0 && line[at] == '\t') note(kTabIndent, offset + at);
    if (brackets_ == 0 && line.substr(at).starts_with(kNoBreakSpace)) note(kNoBreakIndent, offset + at);

    const size_t line_start = mended_.size();
    // Past a quote or a '#', a no-break space may be meant.
    const size_t bare_end = line.find_first_of("\"'#");
    bool in_indent = true;
    for (at = 0; at < line.size(); ++at) {
      if (at < bare_end && line.substr(at).starts_with(kNoBreakSpace)) {
        const std::string_view before = std::string_view(mended_).substr(line_start);
        const bool by_colon =
            before.ends_with(':') || line.substr(at + kNoBreakSpace.size()).starts_with(':');
        const bool by_key = by_colon && ends_with_key(before);
        if (by_key) note(kNoBreakAtKey, offset + at);
        if (by_key || in_indent) {
          mended_ += ' ';
          at += kNoBreakSpace.size() - 1;
          continue;
        }
      }
      in_indent = in_indent && (line[at] == ' ' || line[at] == '\t');
      mended_ += line[at];
    }
  }

  bool count_brackets(std::string_view line, size_t offset) {
    for (size_t at = 0; at < line.size() && brackets_ <= kMostOpenBrackets; ++at) {
      const char letter = line[at];
      if ((letter == ']' || letter == '}') && brackets_ > 0) --brackets_;
      if (letter != '[' && letter != '{') continue;
      if (++brackets_ == limits::kNesting + 1) over_limit_.offset = offset + at;
    }
    return brackets_ <= kMostOpenBrackets;
  }

  Mark start_;
  Mark over_limit_;
  size_t brackets_ = 0;
  std::vector<Seen> seen_;
  std::string mended_;
};

}  // namespace

std::string nesting_message() {
  return fmt::format("nesting is over the limit of {} levels", limits::kNesting);
}

Screening screen_yaml(const Mark& start) {
  const std::string_view text = start.source->text();
  Screen screen(start);
  for (size_t begin = start.offset, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    if (!screen.take(text.substr(begin, end - begin), begin)) break;
  }
  return screen.finish();
}

std::string expand_indentation(std::string_view text, size_t width) {
  std::string expanded;
  size_t line_start = 0;
  bool in_indent = true;
  for (const char letter : text) {
    if (in_indent && letter == '\t') {
      expanded.append(width - ((expanded.size() - line_start) % width), ' ');
      continue;
    }
    expanded += letter;
    if (letter == '\n') line_start = expanded.size();
    in_indent = letter == '\n' || (in_indent && letter == ' ');
  }
  return expanded;
}

}  // namespace lockstep
