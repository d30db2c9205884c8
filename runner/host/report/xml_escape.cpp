#include "report/xml_escape.h"

#include <fmt/format.h>

#include "core/printable.h"

namespace lockstep {
namespace {

std::string escape_xml(std::string_view text, std::string_view extra) {
  std::string safe;
  for (const char letter : printable(text)) {
    if (letter == '&') {
      safe += "&amp;";
    } else if (letter == '<' || letter == '>') {
      safe += letter == '<' ? "&lt;" : "&gt;";
    } else if (extra.find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      safe += letter;
    }
  }
  return safe;
}

}  // namespace

std::string xml_text(std::string_view text) { return escape_xml(text, ""); }

std::string xml_attribute(std::string_view text) { return escape_xml(text, "\"\n\t"); }

}  // namespace lockstep
