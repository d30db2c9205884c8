#include "core/printable.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/shape.h"

namespace lockstep {
namespace {

// Controls, line separators and direction marks, surrogates, and the two that XML forbids.
constexpr std::array<Range, 6> kUnprintable{
    {{0, 0x20}, {0x7F, 0xA0}, {0x2028, 0x202F}, {0x2066, 0x206A}, {0xD800, 0xE000}, {0xFFFE, 0x10000}}};
// The smallest code point that needs this many bytes.
constexpr std::array<int64_t, 5> kSmallestOfLength{0, 0, 0x80, 0x800, 0x10000};

// The bytes of the character that `text` starts with, or 0 if it can't be printed.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  int64_t code = lead & (0x7F >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3F);
  }
  const auto holds = [&](const Range& range) { return range.contains(code); };
  const bool is_valid = code >= kSmallestOfLength.at(length) && code <= 0x10FFFF;
  return is_valid && std::ranges::none_of(kUnprintable, holds) ? length : 0;
}

std::string spelt_out(std::string_view text, std::string_view newline, std::string_view tab) {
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

std::string printable(std::string_view text) { return spelt_out(text, "\n", "\t"); }

std::string printable_line(std::string_view text) { return spelt_out(text, "\\n", "\\t"); }

}  // namespace lockstep
