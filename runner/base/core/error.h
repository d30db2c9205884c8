#pragma once

// Errors in the user's input, with their locations.

#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/suggestions.h"  // IWYU pragma: export

namespace lockstep {

// A position in the user's input. Lines and columns count from 1. They are 0 if the source has none, such as
// a checkpoint or a flag.
struct Location {
  std::string file;
  int line = 0;
  int column = 0;
  std::string line_text;
};

struct Diagnostic {
  Location where;
  std::string message;
};

// Formats "file:line:column: error: message", followed by the source line and a caret if they are known.
std::string to_string(const Diagnostic& diagnostic);

// One or more errors in the user's input. The program prints them unchanged and exits with code 2.
class InputError : public std::runtime_error {
 public:
  InputError(Location where, std::string message);
  explicit InputError(std::vector<Diagnostic> diagnostics);

  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  std::vector<Diagnostic> diagnostics_;
};

// Collects errors so that the user sees all of them at once. Duplicates are dropped.
class Diagnostics {
 public:
  Diagnostics() = default;
  // Stops storing errors once it has more than `limit`, which bounds the time and memory for a huge input.
  explicit Diagnostics(size_t limit) : limit_(limit) {}

  void add(Location where, std::string message);
  void add(const std::vector<Diagnostic>& diagnostics);
  void add(const InputError& error);

  bool empty() const { return found_.empty(); }
  // How many errors were added, duplicates included. Compare it before and after a step to see if that
  // failed.
  size_t count() const { return count_; }
  // The errors by file, line and column. Past the limit, the last entry says that some are not shown.
  std::vector<Diagnostic> sorted() const;
  // Throws InputError with the errors in the order that they were added.
  void throw_if_any() const;

 private:
  std::vector<Diagnostic> found_;
  size_t count_ = 0;
  size_t limit_ = std::numeric_limits<size_t>::max();
};

}  // namespace lockstep
