#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Lines and columns count from 1; 0 means that the source has none (a checkpoint, a flag).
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

// "file:line:column: error: message", then the line and a caret where they are known.
std::string to_string(const Diagnostic& diagnostic);

// A mistake in what the user gave. It is printed as it is, and the command exits 2.
class InputError : public std::runtime_error {
 public:
  InputError(Location where, std::string message);
  explicit InputError(std::vector<Diagnostic> diagnostics);

  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  std::vector<Diagnostic> diagnostics_;
};

// Collects mistakes so that a user sees them all in one go. Repeats are dropped.
class Diagnostics {
 public:
  void add(Location where, std::string message);
  void add(const InputError& error);
  bool empty() const { return found_.empty(); }
  void throw_if_any() const;

 private:
  std::vector<Diagnostic> found_;
};

// The letters to insert, delete or replace to turn one text into the other, letter case aside.
size_t edit_distance(std::string_view a, std::string_view b);

// "; did you mean 'x'?" for the nearest of `known`, or "; expected one of …" when none is near.
std::string suggestion(std::string_view given, const std::vector<std::string>& known);

}  // namespace lockstep
