#include "cli/output.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace lockstep {
namespace {

int first_output_error = 0;

}  // namespace

void print_output(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  if (std::ferror(stdout) != 0 && first_output_error == 0) first_output_error = errno;
}

void check_output() {
  print_output("");
  if (std::ferror(stdout) != 0 && first_output_error != EPIPE)
    throw std::system_error(first_output_error, std::generic_category(), "cannot write to standard output");
}

}  // namespace lockstep
