#pragma once

// Terminal detection and ANSI colours.

#include <cstdio>
#include <string>
#include <string_view>

namespace lockstep {

// True if `stream` is a terminal that can redraw a line.
bool is_terminal(std::FILE* stream);

// Colours text if `colour` is set, and otherwise returns it unchanged.
struct Style {
  bool colour = false;

  // Enables colour if `stream` is a terminal and NO_COLOR is not set.
  static Style of(std::FILE* stream);

  std::string bold(std::string_view text) const { return paint("1", text); }
  std::string dim(std::string_view text) const { return paint("2", text); }
  // `code` is an ANSI colour code, such as "1;31".
  std::string paint(std::string_view code, std::string_view text) const;

  // Escapes control characters, so that untrusted text cannot control the terminal. Colour codes are kept if
  // `colour` is set. Call this just before printing.
  std::string safe(std::string_view text) const;
};

}  // namespace lockstep
