#include "terminal/style.h"

#include <fmt/format.h>
#include <unistd.h>

#include "core/printable.h"
#include "os/process.h"

namespace lockstep {

bool is_terminal(std::FILE* stream) {
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  return isatty(fileno(stream)) == 1 && environment_variable("TERM") != "dumb" &&
         environment_variable("OMPI_COMM_WORLD_RANK").empty();
}

Style Style::of(std::FILE* stream) {
  return {is_terminal(stream) && environment_variable("NO_COLOR").empty()};
}

std::string Style::safe(std::string_view text) const {
  if (!colour) return printable(text);
  std::string shown;
  for (size_t start = 0; (start = text.find("\x1b[")) != std::string_view::npos;) {
    const size_t last = text.find_first_not_of("0123456789;", start + 2);
    const bool is_colour = last != std::string_view::npos && text[last] == 'm';
    const size_t end = is_colour ? last + 1 : start + 2;
    shown += printable(text.substr(0, is_colour ? start : end));
    if (is_colour) shown += text.substr(start, end - start);
    text.remove_prefix(end);
  }
  return shown + printable(text);
}

std::string Style::paint(std::string_view code, std::string_view text) const {
  return colour && !text.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

}  // namespace lockstep
