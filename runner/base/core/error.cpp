#include "core/error.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep {
namespace {

std::string join_lines(const std::vector<Diagnostic>& diagnostics) {
  std::string text;
  for (const auto& diagnostic : diagnostics) text += (text.empty() ? "" : "\n") + to_string(diagnostic);
  return text;
}

auto position_of(const Diagnostic& diagnostic) {
  return std::tie(diagnostic.where.file, diagnostic.where.line, diagnostic.where.column);
}

}  // namespace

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
  ++count_;
  if (found_.size() > limit_) return;
  Diagnostic added{std::move(where), std::move(message)};
  const bool is_duplicate = std::ranges::any_of(found_, [&](const Diagnostic& seen) {
    return position_of(seen) == position_of(added) && seen.message == added.message;
  });
  if (!is_duplicate) found_.push_back(std::move(added));
}

void Diagnostics::add(const std::vector<Diagnostic>& diagnostics) {
  for (const auto& [where, message] : diagnostics) add(where, message);
}

void Diagnostics::add(const InputError& error) { add(error.diagnostics()); }

std::vector<Diagnostic> Diagnostics::sorted() const {
  std::vector<Diagnostic> all = found_;
  std::ranges::stable_sort(all, {}, position_of);
  if (all.size() > limit_) all.back() = {{all.back().where.file}, "too many errors; the rest are not shown"};
  return all;
}

void Diagnostics::throw_if_any() const {
  if (!found_.empty()) throw InputError(found_);
}

}  // namespace lockstep
