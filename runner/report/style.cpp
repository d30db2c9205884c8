#include "report/style.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

namespace lockstep {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

bool is_terminal(std::FILE* stream) {
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  return isatty(fileno(stream)) == 1 && variable("TERM") != "dumb" &&
         variable("OMPI_COMM_WORLD_RANK").empty();
}

Style Style::of(std::FILE* stream) { return {is_terminal(stream) && variable("NO_COLOR").empty()}; }

std::string Style::as(Status status, std::string_view text) const {
  switch (status) {
    case Status::pass:
      return paint("32", text);
    case Status::xfail:
      return paint("33", text);
    case Status::skipped:
      return dim(text);
    case Status::diverged:
    case Status::xpass:
      return paint("1;31", text);
    default:
      return paint("1;35", text);
  }
}

std::string Style::paint(std::string_view code, std::string_view text) const {
  return colour && !text.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

}  // namespace lockstep
