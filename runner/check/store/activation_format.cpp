#include "store/activation_format.h"

#include <fmt/format.h>

#include <charconv>

#include "core/checksum.h"

namespace lockstep::activation_format {

std::string escape(std::string_view name) {
  if (name.empty()) return "%";
  std::string link;
  for (const char letter : name) {
    if (letter == '/' || letter == '%' || letter == '\0' || name == ".") {
      link += fmt::format("%{:02X}", static_cast<int>(letter));
    } else {
      link += letter;
    }
  }
  return link;
}

std::string unescape(std::string_view link) {
  if (link == "%") return "";
  std::string name;
  for (size_t i = 0; i < link.size(); ++i) {
    auto letter = static_cast<unsigned char>(link[i]);
    if (letter == '%' && i + 2 < link.size()) {
      std::from_chars(link.data() + i + 1, link.data() + i + 3, letter, 16);
      i += 2;
    }
    name += static_cast<char>(letter);
  }
  return name;
}

uint64_t checksum_of(const std::vector<std::string>& tap_order) {
  std::string lines;
  for (const std::string& tap : tap_order) lines.append(tap).append("\n");
  return checksum(std::as_bytes(std::span(lines)));
}

}  // namespace lockstep::activation_format
