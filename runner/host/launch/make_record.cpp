#include "launch/make_record.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <set>

#include "cases/patch_precision.h"
#include "compare/tolerance.h"
#include "core/build_info.h"
#include "plan/selected_cases.h"
#include "results/environment.h"

namespace lockstep {
namespace {

Json tolerance_json(const Tolerance& tolerance) {
  // In the order of Rule.
  constexpr std::array kRules{"calibrated", "allclose", "bitwise"};
  Json json;
  json["rule"] = kRules.at(static_cast<size_t>(tolerance.rule));
  json["factor"] = tolerance.factor;
  json["allows_for_chance"] = tolerance.allows_for_chance;
  json["epsilon"] = tolerance.epsilon;
  json["inconclusive_above"] = tolerance.inconclusive_above;
  json["rtol"] = tolerance.rtol;
  json["atol"] = tolerance.atol;
  return json;
}

// The tolerance for a tap in the combination's own dtype, keyed by case, patch and dtype.
Json tolerances_json(const Plan& plan) {
  Json json = Json::object();
  for (const Run& run : plan.runs) {
    if (run.role != Role::variant || run.one_rank_case) continue;
    const Case& test_case = plan.case_of(run);
    const DType dtype = run.cell.dtype;
    Json& entry = json[test_case.name][run.cell.patch][std::string(name_of(dtype))];
    if (!entry.is_null()) continue;
    const auto [reference, variant] = precisions_of(test_case, run.cell);
    entry =
        tolerance_json(tolerance_for(test_case.patches.at(run.cell.patch).check, reference, variant, dtype));
  }
  return json;
}

Json environment_json(const Plan& plan, const Sweep& sweep, Launcher launcher) {
  Json json;
  json["lockstep"] = kVersion;
  // All ranks have the same versions and backends.
  if (!sweep.ranks.empty()) json.update(sweep.ranks.begin()->second.environment);
  json["launcher"] = name_of(launcher);
  json["launches"] = sweep.launches;
  json["ranks"] = sweep.ranks.size();
  std::set<std::string> hosts;
  std::set<std::string> drivers;
  Json devices = Json::array();
  Json gpus = Json::array();
  for (const auto& [rank, joined] : sweep.ranks) {
    hosts.insert(joined.host);
    devices.push_back(joined.environment.value("device", Json()));
    gpus.push_back(joined.environment.value("gpu", Json()));
    if (const Json driver = joined.environment.value("driver", Json()); driver.is_string())
      drivers.insert(driver.get<std::string>());
    // A relaunch with fewer ranks may have had a GPU for each rank, and so used NCCL.
    if (joined.environment.value("backend", Json()) != json.value("backend", Json()))
      json["backend"] = "nccl+staged";
  }
  json.erase("device");
  json.erase("gpu");
  json.erase("driver");
  json["hosts"] = hosts;
  json["drivers"] = drivers;
  json["devices"] = devices;
  json["gpus"] = gpus;
  json["numerics"] = Json::object();
  for (const Case* each : selected_cases(plan)) json["numerics"][each->name] = to_json(each->numerics);
  std::set<std::string> stand_ins;
  for (size_t i = 0; i < plan.runs.size(); ++i) {
    const Json& python = sweep.outcomes[i].python;
    if (python.is_null()) continue;
    stand_ins.merge(python.at("stand_ins").get<std::set<std::string>>());
    Json used = python;
    used.erase("stand_ins");
    if (std::ranges::count(json["python"], used) == 0) json["python"].push_back(used);
  }
  json["stand_ins"] = stand_ins;
  json["tolerances"] = tolerances_json(plan);
  return json;
}

}  // namespace

RunRecord make_record(const Plan& plan, const Sweep& sweep, Launcher launcher) {
  const auto file_of = [&](const std::optional<size_t>& run) -> std::optional<std::string> {
    if (!run || sweep.outcomes[*run].end != Outcome::End::finished) return std::nullopt;
    return plan.runs[*run].file;
  };

  RunRecord record{.environment = environment_json(plan, sweep, launcher), .stopped = sweep.stopped};
  for (size_t run = 0; run < plan.runs.size(); ++run) {
    if (sweep.outcomes[run].is_cached) record.cached.push_back(plan.runs[run].id);
  }
  record.ended = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
  std::vector<Verdict> verdicts = judge_all(plan, sweep.outcomes);
  for (size_t index = 0; index < verdicts.size(); ++index) {
    const Combination& combination = plan.combinations[index];
    CombinationRecord& each = record.combinations.emplace_back();
    each.id = combination.id;
    each.case_name = plan.cases[combination.case_index].name;
    each.cell = combination.cell;
    each.verdict = std::move(verdicts[index]);
    if (!combination.run) continue;
    // The files are those of the runs that gave the verdict.
    const Combination::Runs runs = each.verdict.against_one_rank
                                       ? combination.one_rank.value()
                                       : Combination::Runs{*combination.run, combination.twin};
    if (runs.twin) {
      const Run& twin = plan.runs[*runs.twin];
      each.twin = {twin.id, file_of(runs.twin), plan.case_of(twin).patches.at(twin.cell.patch).autocast_off};
    }
    const Outcome& outcome = sweep.outcomes[runs.run];
    if (outcome.seconds > 0) each.seconds = outcome.seconds;
    if (!outcome.python.is_null()) each.inferred = outcome.inferred;
    each.python = outcome.python;
    each.backward = plan.runs[runs.run].backward;
    if (!outcome.approximation) each.noise_ratio = outcome.noise_ratio;
    each.steps = sweep.outcomes[each.verdict.from_twin ? runs.twin.value() : runs.run].steps;
    each.approximation = sweep.outcomes[*combination.run].approximation;
    const bool has_broken = each.verdict.status == Status::timeout || each.verdict.status == Status::crashed;
    each.hang = has_broken && outcome.end == Outcome::End::finished && runs.twin
                    ? sweep.outcomes[*runs.twin].hang
                    : outcome.hang;
    each.activations = file_of(runs.run);
    each.reference = file_of(plan.runs[runs.run].reference);
    each.oracle = file_of(plan.runs[runs.run].oracle);
  }
  return record;
}

}  // namespace lockstep
