#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cases/source.h"

namespace lockstep {

// The mistakes of one case, reported in the order of their lines.
class CaseErrors {
 public:
  void add(const Mark& at, std::string message);
  void add(Location where, std::string message);
  // Repeats count too, so a reader can tell whether the part that it just read was sound.
  size_t count() const { return count_; }
  std::vector<Diagnostic> in_order() const;
  void throw_if_any() const;

 private:
  std::vector<Diagnostic> found_;
  size_t count_ = 0;
};

// The user's text for a message: in quotes, on one line, and cut if it is long.
std::string in_quotes(std::string_view text);

}  // namespace lockstep
