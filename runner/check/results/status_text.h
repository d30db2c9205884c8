#pragma once

#include <string>
#include <string_view>

#include "results/verdict.h"
#include "terminal/style.h"

namespace lockstep {

// Returns `text` in the terminal colour of `status`.
inline std::string status_text(const Style& style, Status status, std::string_view text) {
  switch (status) {
    case Status::pass:
      return style.paint("32", text);
    case Status::xfail:
      return style.paint("33", text);
    case Status::skipped:
      return style.dim(text);
    case Status::diverged:
    case Status::xpass:
      return style.paint("1;31", text);
    default:
      return style.paint("1;35", text);
  }
}

}  // namespace lockstep
