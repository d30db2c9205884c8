#include "cases/case_errors.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep {
namespace {

constexpr size_t kMostShown = 100;
constexpr size_t kLongestQuote = 80;

auto position(const Diagnostic& diagnostic) {
  return std::tie(diagnostic.where.file, diagnostic.where.line, diagnostic.where.column);
}

}  // namespace

void CaseErrors::add(const Mark& at, std::string message) { add(at.location(), std::move(message)); }

void CaseErrors::add(Location where, std::string message) {
  ++count_;
  if (found_.size() > kMostShown) return;
  Diagnostic fresh{std::move(where), std::move(message)};
  // A value that several presets or aliases share is read several times.
  const bool repeat = std::ranges::any_of(found_, [&](const Diagnostic& seen) {
    return position(seen) == position(fresh) && seen.message == fresh.message;
  });
  if (!repeat) found_.push_back(std::move(fresh));
}

std::vector<Diagnostic> CaseErrors::in_order() const {
  std::vector<Diagnostic> all = found_;
  std::ranges::stable_sort(all, {}, position);
  if (all.size() > kMostShown) all.back() = {{all.back().where.file}, "there are more mistakes than these"};
  return all;
}

void CaseErrors::throw_if_any() const {
  if (!found_.empty()) throw InputError(in_order());
}

std::string in_quotes(std::string_view text) {
  std::string shown(clip_utf8(text, kLongestQuote));
  std::ranges::replace_if(shown, is_control, ' ');
  return "'" + shown + (shown.size() < text.size() ? "...'" : "'");
}

}  // namespace lockstep
