#include "core/printable.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/shape.h"

namespace lockstep {
namespace {

// Control characters, line separators, bidirectional marks, and the two code points that XML forbids.
constexpr std::array<Range, 5> kUnprintable{
    {{0, 0x20}, {0x7F, 0xA0}, {0x2028, 0x202F}, {0x2066, 0x206A}, {0xFFFE, 0x10000}}};

// Returns the length in bytes of the first character, or 0 if it is invalid or unprintable.
size_t printable_length(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto length =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  const auto has_code = [&](const Range& range) { return range.contains(code); };
  return length > 0 && std::ranges::none_of(kUnprintable, has_code) ? length : 0;
}

std::string escape_unprintable(std::string_view text, std::string_view newline, std::string_view tab) {
  std::string safe;
  safe.reserve(text.size());
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      safe += text.substr(0, length);
    } else if (text.front() == '\n' || text.front() == '\t') {
      safe += text.front() == '\n' ? newline : tab;
    } else {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

}  // namespace

std::string printable(std::string_view text) { return escape_unprintable(text, "\n", "\t"); }

std::string printable_line(std::string_view text) { return escape_unprintable(text, "\\n", "\\t"); }

}  // namespace lockstep
