#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace lockstep {

// Whether `stream` is a terminal that can redraw a line.
bool is_terminal(std::FILE* stream);

// Colours text, or leaves it as it is.
struct Style {
  bool colour = false;

  // Colour on a terminal, unless NO_COLOR is set.
  static Style of(std::FILE* stream);

  std::string bold(std::string_view text) const { return paint("1", text); }
  std::string dim(std::string_view text) const { return paint("2", text); }
  // `code` is an ANSI colour code, such as "1;31".
  std::string paint(std::string_view code, std::string_view text) const;

  // For text that is about to be printed: spells out all control characters but for colours, where this
  // style has them, so that no name or reason in it can steer the terminal.
  std::string safe(std::string_view text) const;
};

}  // namespace lockstep
