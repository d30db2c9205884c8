#include "history/baseline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "results/environment.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

// A noise ratio is reported if it is above half of its limit and grew by 10%, or is near its limit and grew
// at all.
constexpr double kMinShareOfLimit = 0.5;
constexpr double kMinGrowth = 1.1;
constexpr double kNearLimitShare = 0.8;
// A divergence is reported as far worse if its error grew by this factor.
constexpr double kFarWorse = 3;

using ById = std::map<std::string_view, const CombinationRecord*>;

ById by_id(const RunRecord& record) {
  ById found;
  for (const CombinationRecord& each : record.combinations) found[each.id] = &each;
  return found;
}

bool was_judged(Status status) { return status != Status::skipped && status != Status::not_run; }

// Returns the list that the combination belongs in, or null if there is nothing to report.
std::vector<Change>* list_for(const std::optional<Status>& before, Status now, Changes& changes) {
  const bool was_failing = before && is_failing(*before);
  if (is_failing(now)) return was_failing ? &changes.still_failing : &changes.newly_failing;
  if (!before) return &changes.added;
  if (before == now) return nullptr;
  if (!was_judged(now)) return was_judged(*before) ? &changes.untested : &changes.other;
  // Marking a divergence as expected does not fix it.
  if (before == Status::diverged && now == Status::xfail) return &changes.still_failing;
  return was_failing ? &changes.fixed : &changes.other;
}

std::optional<ErrorIncrease> find_error_increase(const Verdict& before, const CombinationRecord& now) {
  if (!before.first_divergence || !now.verdict.first_divergence) return std::nullopt;
  // A run without a basis is of 0.1.0, which measured only the first divergence.
  const auto measure =
      before.basis && now.verdict.basis ? &Divergence::largest_error : &Divergence::relative_error;
  const double old_error = (*before.first_divergence.*measure).value_or(NAN);
  const double new_error = (*now.verdict.first_divergence.*measure).value_or(NAN);
  if (!std::isfinite(old_error)) return std::nullopt;
  if (!std::isfinite(new_error)) return ErrorIncrease{now.id, old_error, std::nullopt};
  if (new_error == 0 || new_error < kFarWorse * old_error) return std::nullopt;
  return ErrorIncrease{now.id, old_error, new_error};
}

bool is_rising(const NoiseIncrease& rise) {
  return rise.now >= kMinShareOfLimit * rise.limit &&
         (rise.now >= kMinGrowth * rise.before ||
          (rise.now >= kNearLimitShare * rise.limit && rise.now > rise.before));
}

// Each tap's largest noise ratio, with its limit.
std::map<std::string, NoiseIncrease> ratios_in(const std::filesystem::path& file,
                                               const Tolerance& tolerance) {
  std::map<std::string, NoiseIncrease> taps;
  for (const TapRow& row : ActivationReader(file).figures()) {
    if (row.state != TapState::pass || !(row.figures.noise_ratio >= 0)) continue;
    NoiseIncrease& worst = taps[row.tap];
    if (row.figures.noise_ratio >= worst.now)
      worst = {"", row.tap, 0, row.figures.noise_ratio, tolerance.limit(row.figures.elements)};
  }
  return taps;
}

// Compares tap by tap if both activation files exist, because a tap with few elements has a higher limit.
std::optional<NoiseIncrease> find_rising_noise(const SavedRun& baseline, const CombinationRecord& before,
                                               const SavedRun& current, const CombinationRecord& now) {
  const std::optional<Tolerance> tolerance = recorded_tolerance(current.record, now.case_name, now.cell);
  if (!tolerance || !before.noise_ratio || !now.noise_ratio || !before.activations || !now.activations ||
      *now.noise_ratio < kMinShareOfLimit * tolerance->factor) {
    return std::nullopt;
  }
  const std::filesystem::path old_file = baseline.folder / *before.activations;
  const std::filesystem::path new_file = current.folder / *now.activations;
  if (!std::filesystem::exists(old_file) || !std::filesystem::exists(new_file)) {
    const NoiseIncrease whole{now.id, "", *before.noise_ratio, *now.noise_ratio, tolerance->factor};
    return is_rising(whole) && whole.now <= whole.limit ? std::optional(whole) : std::nullopt;
  }
  const std::map<std::string, NoiseIncrease> earlier = ratios_in(old_file, *tolerance);
  std::optional<NoiseIncrease> nearest;
  for (auto& [tap, rise] : ratios_in(new_file, *tolerance)) {
    if (!earlier.contains(tap)) continue;
    rise.id = now.id;
    rise.before = earlier.at(tap).now;
    if (is_rising(rise) && (!nearest || rise.now / rise.limit > nearest->now / nearest->limit))
      nearest = rise;
  }
  return nearest;
}

void add_rising_noise(const SavedRun& baseline, const SavedRun& current, Changes& changes) {
  const ById before = by_id(baseline.record);
  for (const CombinationRecord& each : current.record.combinations) {
    const auto found = before.find(each.id);
    if (found == before.end() || each.verdict.status != Status::pass) continue;
    try {
      if (const auto rise = find_rising_noise(baseline, *found->second, current, each))
        changes.rising_noise.push_back(*rise);
    } catch (const std::runtime_error& error) {
      changes.unchecked.push_back(fmt::format("{}: {}", each.id, error.what()));
    }
  }
  std::ranges::stable_sort(changes.rising_noise, std::greater{},
                           [](const NoiseIncrease& each) { return each.now / each.limit; });
}

}  // namespace

std::optional<Tolerance> recorded_tolerance(const RunRecord& record, const std::string& case_name,
                                            const Cell& cell) {
  const Json* entry = &record.environment;
  for (const std::string& key :
       {std::string("tolerances"), case_name, cell.patch, std::string(name_of(cell.dtype))}) {
    if (!entry->contains(key)) return std::nullopt;
    entry = &entry->at(key);
  }
  if (!entry->is_object() || entry->value("rule", Json()) != "calibrated") return std::nullopt;
  const Json factor = entry->value("factor", Json());
  if (!factor.is_number() || factor <= 0) return std::nullopt;
  return Tolerance{.factor = factor.get<double>(),
                   .allows_for_chance = entry->value("allows_for_chance", Json()) == true};
}

Changes classify_changes(const RunRecord& before, const RunRecord& now) {
  Changes changes;
  const ById earlier = by_id(before);
  for (const CombinationRecord& each : now.combinations) {
    const auto found = earlier.find(each.id);
    Change change{each.id, std::nullopt, each.verdict.status, each.verdict.reason};
    if (found != earlier.end()) {
      change.before = found->second->verdict.status;
      if (const auto rise = find_error_increase(found->second->verdict, each)) changes.worse.push_back(*rise);
    }
    std::vector<Change>* list = list_for(change.before, each.verdict.status, changes);
    if (list == &changes.fixed) change.reason = found->second->verdict.reason;
    if (list != nullptr) list->push_back(std::move(change));
  }
  const ById later = by_id(now);
  for (const CombinationRecord& each : before.combinations) {
    if (!later.contains(each.id))
      changes.gone.push_back({each.id, each.verdict.status, std::nullopt, each.verdict.reason});
  }
  return changes;
}

Changes changes_since(const SavedRun& baseline, const SavedRun& current) {
  Changes changes = classify_changes(baseline.record, current.record);
  changes.baseline = baseline.folder.string();
  changes.environment = environment_changes(baseline.record.environment, current.record.environment);
  add_drift(baseline, current, changes);
  add_rising_noise(baseline, current, changes);
  return changes;
}

}  // namespace lockstep
