#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cases/tap_name.h"
#include "core/format.h"
#include "os/document.h"
#include "perf/gate.h"
#include "perf/statistics.h"

namespace lockstep {
namespace {

// In the order of Rule.
constexpr std::array kGateRules{"calibrated", "allclose", "bitwise"};

// The reasons why a module or the gate did not pass. A failure takes priority over an inconclusive check.
struct GateFailures {
  std::vector<std::string> failures;
  std::vector<std::string> doubts;

  void add(const Parity& parity, const std::string& lost, const std::string& untested) {
    if (parity.verdict == TapState::diverged) failures.push_back(fmt::format("{} ({})", lost, parity.detail));
    if (parity.verdict == TapState::inconclusive)
      doubts.push_back(fmt::format("{} ({})", untested, parity.detail));
  }
  void write_to(Json& json) const {
    const char* unfailed = doubts.empty() ? "pass" : "error";
    json["status"] = failures.empty() ? unfailed : "fail";
    json["reasons"] = failures;
    for (const std::string& doubt : doubts) json["reasons"].push_back(doubt);
  }
};

// A side's last call must pass the same check as its first.
Parity parity_of_calls(const Outputs& reference, const GatedSide& side, const ParityBaseline& yardstick) {
  Parity first = parity_of(reference, side.first, yardstick);
  if (!side.last || first.verdict == TapState::diverged) return first;
  Parity last = parity_of(reference, *side.last, yardstick);
  if (last.verdict == TapState::pass && !first.equal) return first;
  if (!last.detail.empty()) last.detail = "in a later call, " + last.detail;
  last.worsen(first.verdict, first.detail);
  return last;
}

Json judge_parity(const GatedModule& module, ParityBaseline yardstick, GateFailures& objections) {
  yardstick.oracle = module.oracle;
  // A capture file stores no placements, so take them from the baseline.
  Outputs captured = module.captured;
  for (size_t i = 0; i < std::min(captured.size(), module.baseline.first.size()); ++i) {
    const TapPiece& live = module.baseline.first[i];
    if (captured[i].values.shape() == live.values.shape())
      captured[i] = {live.name, live.samples, live.placement, captured[i].values};
  }
  const Parity sides = parity_of_calls(module.baseline.first, module.candidate, yardstick);
  const Parity candidate = parity_of_calls(captured, module.candidate, yardstick);
  // The oracle measures the baseline's noise. The baseline must match the capture at its own precision, even
  // if the candidate's is lower.
  yardstick.precisions.variant = yardstick.precisions.reference;
  Parity baseline = parity_of(module.baseline.first, captured, yardstick);
  if (const auto& last = module.baseline.last) {
    const Parity later = parity_of(module.baseline.first, *last, yardstick);
    baseline.equal = baseline.equal && later.equal;
    baseline.worsen(later.verdict, "in a later call, " + later.detail);
  }

  GateFailures found;
  found.add(baseline, "the baseline does not reproduce the capture",
            "the baseline cannot be held to the capture");
  found.add(sides, "the candidate diverges from the baseline",
            "the candidate cannot be held to the baseline");
  if (sides.verdict == TapState::pass && baseline.verdict == TapState::pass)
    found.add(candidate, "the candidate diverges from the capture",
              "the candidate cannot be held to the capture");
  if (const auto& twin = module.twin) {
    // A passing twin settles what half precision left inconclusive, but it does not check the capture.
    if (is_half(yardstick.precisions.reference) && twin->verdict == TapState::pass &&
        baseline.verdict == TapState::pass)
      found.doubts.clear();
    found.add(*twin, "the candidate diverges from the baseline in float32",
              "the float32 twin proves nothing");
  }
  if (proves_nothing(module.baseline.first))
    found.doubts.emplace_back(
        "the baseline's result is constant or not finite, so agreeing with it proves nothing");

  const char* undiverged = found.doubts.empty() ? "pass" : "inconclusive";
  objections = found;
  return {{"verdict", found.failures.empty() ? undiverged : "diverged"},
          {"candidate_vs_baseline", to_json(sides)},
          {"baseline_vs_capture", to_json(baseline)},
          {"candidate_vs_capture", to_json(candidate)},
          {"float32_twin", module.twin ? to_json(*module.twin) : Json()}};
}

void judge_speed(const GatedModule& module, const GateLimits& limits, Json& json, GateFailures& objections) {
  if (module.baseline.seconds.empty()) return;
  const auto [factor, interval] = speedup_of(module.baseline.seconds, module.candidate.seconds);
  json["p50_improvement_percent"] = improvement_percent(factor);
  json["speedup"] = factor;
  if (!interval) {
    json["speed"] = "too few rounds";
    if (limits.min_speedup) objections.doubts.emplace_back("there are too few rounds for --min-speedup");
    return;
  }
  json["p50_improvement_interval_percent"] = {improvement_percent(interval->low),
                                              improvement_percent(interval->high)};
  const char* unimproved = interval->high < 1 ? "slower" : "no measurable difference";
  json["speed"] = interval->low > 1 ? "faster" : unimproved;
  if (limits.min_speedup && interval->low < *limits.min_speedup) {
    objections.failures.push_back(
        fmt::format("the speedup is {:.3f}x, and its interval starts at {:.3f}x, below --min-speedup {:.4g}x",
                    factor, interval->low, *limits.min_speedup));
  }
}

void judge_memory(const Json& module, const GateLimits& limits, GateFailures& objections) {
  const auto peak = [&](const char* side) {
    return module.at(side).at("peak_allocated_bytes").get<double>();
  };
  std::optional<double> most = limits.max_memory_bytes;
  if (limits.max_memory_percent) most = peak("baseline") * *limits.max_memory_percent / 100;
  if (!most || peak("candidate") <= *most) return;
  objections.failures.push_back(fmt::format("the candidate's peak memory of {} is {} over --max-memory",
                                            byte_size(peak("candidate")),
                                            byte_size(peak("candidate") - *most)));
}

// Different outputs count as the patch's effect only if the baseline is repeatable.
bool is_changed(const GatedModule& module) {
  const GatedSide& baseline = module.baseline;
  return baseline.signature != module.candidate.signature ||
         (!baseline.last && !same_outputs(baseline.first, module.candidate.first));
}

constexpr const char* kOtherWrites = "the candidate and the baseline do not write to the same inputs";

bool writes_otherwise(const GatedModule& module) {
  return module.baseline.overwritten != module.candidate.overwritten;
}

// A write to an input affects only the caller, so an enclosing module must be gated too. The whole model's
// caller cannot be gated, so `output` is exempt.
bool is_caller_unseen(const GatedModule& module, const std::vector<GatedModule>& all) {
  return std::ranges::none_of(all, [&](const GatedModule& other) {
    return other.name == kOutput || module.name.starts_with(other.name + ".");
  });
}

Json gated_module_json(const GatedModule& module, const ParityBaseline& yardstick, const GateLimits& limits,
                       const GateMeasurements& measured) {
  Json json{{"name", module.name}};
  for (const char* key : {"status", "reasons", "changed", "parity", "baseline", "candidate",
                          "p50_improvement_percent", "p50_improvement_interval_percent", "speedup", "speed"})
    json[key] = nullptr;
  GateFailures objections;
  if (module.refusal.empty()) {
    json["changed"] = is_changed(module);
    json["parity"] = judge_parity(module, yardstick, objections);
    json["baseline"] = gated_side_json(module.baseline, measured.on_gpu);
    json["candidate"] = gated_side_json(module.candidate, measured.on_gpu);
    if (writes_otherwise(module) && is_caller_unseen(module, measured.modules))
      objections.doubts.push_back(fmt::format("{}; choose a module around it too", kOtherWrites));
    judge_speed(module, limits, json, objections);
    judge_memory(json, limits, objections);
  } else {
    objections.doubts.push_back(module.refusal + "; choose a module around it");
  }
  objections.write_to(json);
  return json;
}

std::vector<std::string> gate_notes(const BenchmarkRequest& request, const GateMeasurements& measured,
                                    const Json& modules) {
  std::vector<std::string> notes;
  if (!measured.twin_caveat.empty())
    notes.push_back(measured.twin_caveat + ", so half precision alone has judged");
  if (!request.profiler_range.empty() && !measured.on_gpu)
    notes.emplace_back("there is no CUDA profiler to start on the CPU");
  for (const GatedModule& module : measured.modules) {
    if (writes_otherwise(module) && !is_caller_unseen(module, measured.modules))
      notes.push_back(fmt::format("{}: {}", module.name, kOtherWrites));
  }
  for (const Json& module : modules) {
    if (module.at("parity").is_null()) continue;
    const auto note = [&](const char* text) {
      notes.push_back(module.at("name").get<std::string>() + ": " + text);
    };
    if (module.at("changed") == false) note("the patch changes nothing here");
    if (module.at("parity").at("baseline_vs_capture").at("equal") == false)
      note("the baseline does not reproduce the capture bit for bit");
    if (module.at("candidate").at("repeatable") == false)
      note("the candidate gives other bits from call to call");
  }
  return notes;
}

}  // namespace

Json gate_json(const Case& test_case, const BenchmarkRequest& request, const GateMeasurements& measured) {
  const ParityBaseline yardstick = gate_yardstick(test_case, request, request.cell.dtype);
  Json modules = Json::array();
  GateFailures objections;
  for (const GatedModule& module : measured.modules) {
    modules.push_back(gated_module_json(module, yardstick, request.limits, measured));
    auto& reasons = modules.back().at("status") == "fail" ? objections.failures : objections.doubts;
    for (const Json& reason : modules.back().at("reasons"))
      reasons.push_back(module.name + ": " + reason.get<std::string>());
  }
  const bool changes_nothing =
      std::ranges::all_of(modules, [](const Json& module) { return module.at("changed") == false; });
  if (changes_nothing && !test_case.patches.at(request.cell.patch).unverifiable) {
    objections.doubts.push_back(
        fmt::format("the patch '{}' changed nothing in these modules: the same operators ran on the same "
                    "shapes as without it",
                    request.cell.patch));
  }

  const std::string& file = request.capture.empty() ? request.save_capture : request.capture;
  Json gate = result_heading(test_case, request);
  gate["baseline_patch"] = request.baseline;
  gate["rule"] = kGateRules.at(static_cast<size_t>(yardstick.check.rule));
  gate["capture"] = {{"source", request.capture.empty() ? "forward" : "file"},
                     {"file", file.empty() ? Json() : Json(file)}};
  gate["limits"] = to_json(request.limits);
  gate["profiler_range"] = nullptr;
  if (!request.profiler_range.empty()) {
    gate["profiler_range"] = {{"side", request.profiler_range}, {"bracketed", measured.on_gpu}};
    gate["rounds"] = 0;
  }
  objections.write_to(gate);
  gate["notes"] = gate_notes(request, measured, modules);
  gate["modules"] = std::move(modules);
  return gate;
}

}  // namespace lockstep
