#include "explain/shrink_controls.h"

#include <algorithm>
#include <utility>

namespace lockstep::explain {
namespace {

// Each control runs once more for every case that is tried.
constexpr size_t kMaxControls = 3;

// Counts the settings that differ: first those that change the work, then the patch and each option.
std::pair<int64_t, int64_t> distance(const Cell& a, const Cell& b) {
  Layout same_options = a.layout;
  same_options.options = b.layout.options;
  const std::vector<bool> differs{a.seed != b.seed, a.dtype != b.dtype, a.batch != b.batch, a.trim != b.trim,
                                  same_options != b.layout};
  const auto options = [](const Cell& cell) {
    return cell.layout.options.is_null() ? Json::object() : cell.layout.options;
  };
  return {std::ranges::count(differs, true),
          std::ssize(Json::diff(options(a), options(b))) + (a.patch == b.patch ? 0 : 1)};
}

}  // namespace

std::vector<Control> choose_controls(const Cell& diverged, std::vector<Control> passed) {
  // Another preset has other sizes, and a wider layout needs ranks that `explain` may not have.
  std::erase_if(passed, [&](const Control& each) {
    return each.cell == diverged || each.cell.preset != diverged.preset ||
           each.cell.layout.ranks() > diverged.layout.ranks();
  });
  const auto distance_of = [&](const Control& each) { return distance(each.cell, diverged); };
  std::ranges::stable_sort(passed, {}, distance_of);
  std::vector<Control> chosen;
  for (const Control& each : passed) {
    if (chosen.size() == kMaxControls || distance_of(each).first > distance_of(passed.front()).first) break;
    if (std::ranges::count(chosen, each.cell, &Control::cell) == 0) chosen.push_back(each);
  }
  return chosen;
}

Cell shrunk_control(const Cell& control, const Cell& original, const Cell& shrunk, int64_t samples) {
  Cell cell = control;
  cell.preset = shrunk.preset;
  cell.batch = control.batch == original.batch ? shrunk.batch : std::min(control.batch, samples);
  if (control.trim == original.trim) cell.trim = shrunk.trim;
  if (control.patch == original.patch) cell.patch = shrunk.patch;
  for (const auto& [axis, degree] : original.layout.axes()) {
    if (control.layout.degree(axis) == degree) cell.layout.set_degree(axis, shrunk.layout.degree(axis));
  }
  if (control.layout.tp_sequence == original.layout.tp_sequence)
    cell.layout.tp_sequence = shrunk.layout.tp_sequence;
  cell.layout.tp_sequence = cell.layout.tp_sequence && cell.layout.degree("tp") > 1;
  return cell;
}

}  // namespace lockstep::explain
