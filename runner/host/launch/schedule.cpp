#include "launch/schedule.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <tuple>

namespace lockstep {
namespace {

// A reference with its oracle and jitter run (`references`), and the variants that are compared with them.
struct Group {
  std::vector<size_t> references;
  std::vector<size_t> variants;
};

std::vector<Group> groups_of(const Plan& plan, const std::vector<size_t>& runs) {
  std::vector<bool> unplaced(plan.runs.size());
  for (const size_t index : runs) unplaced[index] = true;

  std::vector<Group> groups;
  std::map<std::optional<size_t>, size_t> group_of_reference;
  for (const size_t index : runs) {
    const Run& run = plan.runs[index];
    if (run.role != Role::variant) continue;
    const auto [entry, is_new] = group_of_reference.try_emplace(run.reference, groups.size());
    if (is_new) groups.emplace_back();
    Group& group = groups[entry->second];
    for (const size_t reference : run.dependencies()) {
      if (!unplaced[reference]) continue;
      group.references.push_back(reference);
      unplaced[reference] = false;
    }
    group.variants.push_back(index);
    unplaced[index] = false;
  }
  for (const size_t index : runs) {
    if (unplaced[index]) groups.push_back({{index}, {}});
  }
  return groups;
}

// The fields that a reference, its oracle and its variants share.
using ReferenceKey = std::tuple<size_t, std::string, decltype(Cell::seed), DType>;

ReferenceKey reference_key(const Run& run) {
  return {run.case_index, run.cell.preset, run.cell.seed, run.cell.dtype};
}

// How many groups ahead a reference is scheduled: enough to give each rank two runs before its variants.
size_t lookahead_for(const Plan& plan, const std::vector<size_t>& runs, size_t groups, int ranks) {
  size_t work = 1;
  for (const size_t index : runs) work += plan.runs[index].cell.layout.ranks();
  return 1 + (2 * groups * ranks / work);
}

// Puts a run on the block of ranks that is free first, assuming that every run takes one time step.
// `free_at` has a time for each rank, and `ends_at` for each run.
Assignment place_run(const Plan& plan, size_t index, std::span<int64_t> free_at, std::span<int64_t> ends_at) {
  const Run& run = plan.runs[index];
  const auto width = static_cast<size_t>(run.cell.layout.ranks());
  size_t best = 0;
  int64_t start = std::numeric_limits<int64_t>::max();
  for (size_t first = 0; first + width <= free_at.size(); first += width) {
    if (const int64_t free = std::ranges::max(free_at.subspan(first, width)); free < start) {
      best = first;
      start = free;
    }
  }
  for (const size_t reference : run.dependencies()) start = std::max(start, ends_at[reference]);
  ends_at[index] = start + 1;
  std::ranges::fill(free_at.subspan(best, width), start + 1);
  return {index, static_cast<int>(best)};
}

}  // namespace

std::vector<Assignment> schedule(const Plan& plan, const std::vector<size_t>& runs, int ranks) {
  std::vector<Group> groups = groups_of(plan, runs);
  std::vector<int64_t> free_at(ranks);
  std::vector<int64_t> ends_at(plan.runs.size());
  std::vector<Assignment> assignments;
  const auto issue = [&](const std::vector<size_t>& indices) {
    for (const size_t index : indices) assignments.push_back(place_run(plan, index, free_at, ends_at));
  };
  const auto width = [&](size_t index) { return plan.runs[index].cell.layout.ranks(); };

  const size_t lookahead = lookahead_for(plan, runs, groups.size(), ranks);
  for (size_t group = 0, prepared = 0; group < groups.size(); ++group) {
    for (; prepared < std::min(groups.size(), group + lookahead + 1); ++prepared)
      issue(groups[prepared].references);
    // Sorting by width packs the ranks; mixed widths would leave gaps.
    std::ranges::stable_sort(groups[group].variants, std::greater{}, width);
    issue(groups[group].variants);
  }
  return assignments;
}

std::vector<size_t> independent_runs(const Plan& plan, std::vector<size_t> runs,
                                     const std::vector<size_t>& taken) {
  std::set<ReferenceKey> busy;
  for (const size_t run : taken) busy.insert(reference_key(plan.runs[run]));
  std::erase_if(runs, [&](size_t run) { return busy.contains(reference_key(plan.runs[run])); });
  return runs;
}

std::vector<size_t> lane_share(const Plan& plan, std::vector<size_t> runs, size_t lanes) {
  std::map<ReferenceKey, size_t> numbers;
  for (const size_t run : runs) numbers.try_emplace(reference_key(plan.runs[run]), numbers.size());
  std::erase_if(runs, [&](size_t run) { return numbers.at(reference_key(plan.runs[run])) % lanes != 0; });
  return runs;
}

}  // namespace lockstep
