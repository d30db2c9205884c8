#include "core/error.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

std::string join_lines(const std::vector<Diagnostic>& diagnostics) {
  std::string text;
  for (const auto& diagnostic : diagnostics) text += (text.empty() ? "" : "\n") + to_string(diagnostic);
  return text;
}

bool same_letter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

}  // namespace

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string to_string(const Diagnostic& diagnostic) {
  const Location& where = diagnostic.where;
  std::string text = where.file.empty() ? "lockstep" : where.file;
  if (where.line > 0) text += fmt::format(":{}", where.line);
  if (where.line > 0 && where.column > 0) text += fmt::format(":{}", where.column);
  text += ": error: " + diagnostic.message;
  if (!where.line_text.empty() && where.column > 0) {
    text += fmt::format("\n  {}\n  {:>{}}", where.line_text, '^', where.column);
  }
  return text;
}

InputError::InputError(Location where, std::string message)
    : InputError(std::vector<Diagnostic>{{std::move(where), std::move(message)}}) {}

InputError::InputError(std::vector<Diagnostic> diagnostics)
    : std::runtime_error(join_lines(diagnostics)), diagnostics_(std::move(diagnostics)) {}

void Diagnostics::add(Location where, std::string message) {
  const bool repeat = std::ranges::any_of(found_, [&](const Diagnostic& seen) {
    return seen.message == message && seen.where.file == where.file && seen.where.line == where.line &&
           seen.where.column == where.column;
  });
  if (!repeat) found_.push_back({std::move(where), std::move(message)});
}

void Diagnostics::add(const InputError& error) {
  for (const auto& [where, message] : error.diagnostics()) add(where, message);
}

void Diagnostics::throw_if_any() const {
  if (!found_.empty()) throw InputError(found_);
}

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  if (known.empty()) return "";
  const auto distance = [&](const std::string& name) { return edit_distance(given, name); };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, given.size() / 3)) {
    return fmt::format("; did you mean '{}'?", nearest);
  }
  return fmt::format("; expected one of {}", fmt::join(known, ", "));
}

}  // namespace lockstep
