#include "report/markup.h"

#include <fmt/format.h>

#include "core/printable.h"

namespace lockstep {
namespace {

std::string with_references(std::string_view text, std::string_view also) {
  std::string safe;
  for (const char letter : printable(text)) {
    if (letter == '&') {
      safe += "&amp;";
    } else if (letter == '<' || letter == '>') {
      safe += letter == '<' ? "&lt;" : "&gt;";
    } else if (also.find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      safe += letter;
    }
  }
  return safe;
}

}  // namespace

std::string markup_text(std::string_view text) { return with_references(text, ""); }

std::string markup_attribute(std::string_view text) { return with_references(text, "\"\n\t"); }

}  // namespace lockstep
