#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "compare/measure.h"
#include "core/checksum.h"
#include "core/format.h"
#include "core/suggestions.h"
#include "core/tap_key.h"
#include "perf/gate.h"
#include "perf/statistics.h"
#include "perf/timeline.h"
#include "results/run_record.h"

namespace lockstep {
namespace {

// In the order of Rule.
constexpr std::array kGateRules{"calibrated", "allclose", "bitwise"};

// The reasons why a module or the gate did not pass. A failure takes priority over an inconclusive check.
struct GateFailures {
  std::vector<std::string> failures;
  std::vector<std::string> inconclusive;

  void add(const Parity& parity, const std::string& if_diverged, const std::string& if_inconclusive) {
    if (parity.verdict == TapState::diverged)
      failures.push_back(fmt::format("{} ({})", if_diverged, parity.detail));
    if (parity.verdict == TapState::inconclusive)
      inconclusive.push_back(fmt::format("{} ({})", if_inconclusive, parity.detail));
  }
  void write_to(Json& json) const {
    const char* unfailed = inconclusive.empty() ? "pass" : "error";
    json["status"] = failures.empty() ? unfailed : "fail";
    json["reasons"] = failures;
    for (const std::string& reason : inconclusive) json["reasons"].push_back(reason);
  }
};

// A side's last call must pass the same check as its first.
Parity parity_of_calls(const Outputs& reference, const GatedSide& side, const ParityCriteria& criteria) {
  Parity first = parity_of(reference, side.first, criteria);
  if (!side.last || first.verdict == TapState::diverged) return first;
  Parity last = parity_of(reference, *side.last, criteria);
  if (last.verdict == TapState::pass && !first.equal) return first;
  if (!last.detail.empty()) last.detail = "in a later call, " + last.detail;
  last.worsen(first.verdict, first.detail);
  return last;
}

Json judge_parity(const GatedModule& module, ParityCriteria criteria, GateFailures& reasons) {
  criteria.oracle = module.oracle;
  // A capture file stores no placements, so take them from the baseline.
  Outputs captured = module.captured;
  for (size_t i = 0; i < std::min(captured.size(), module.baseline.first.size()); ++i) {
    const TapPiece& live = module.baseline.first[i];
    if (captured[i].values.shape() == live.values.shape())
      captured[i] = {live.name, live.samples, live.placement, captured[i].values};
  }
  const Parity sides = parity_of_calls(module.baseline.first, module.candidate, criteria);
  const Parity candidate = parity_of_calls(captured, module.candidate, criteria);
  // The oracle measures the baseline's noise. The baseline must match the capture at its own precision, even
  // if the candidate's is lower.
  criteria.precisions.variant = criteria.precisions.reference;
  Parity baseline = parity_of(module.baseline.first, captured, criteria);
  if (const auto& last = module.baseline.last) {
    const Parity later = parity_of(module.baseline.first, *last, criteria);
    baseline.equal = baseline.equal && later.equal;
    baseline.worsen(later.verdict, "in a later call, " + later.detail);
  }

  reasons.add(baseline, "the baseline does not reproduce the capture",
              "comparing the baseline with the capture is inconclusive");
  reasons.add(sides, "the candidate diverges from the baseline",
              "comparing the candidate with the baseline is inconclusive");
  if (sides.verdict == TapState::pass && baseline.verdict == TapState::pass)
    reasons.add(candidate, "the candidate diverges from the capture",
                "comparing the candidate with the capture is inconclusive");
  if (const auto& twin = module.twin) {
    // A passing twin settles what half precision left inconclusive, but it does not check the capture.
    if (is_half(criteria.precisions.reference) && twin->verdict == TapState::pass &&
        baseline.verdict == TapState::pass)
      reasons.inconclusive.clear();
    reasons.add(*twin, "the candidate diverges from the baseline in float32",
                "the float32 twin is inconclusive");
  }
  if (is_degenerate(module.baseline.first))
    reasons.inconclusive.emplace_back(
        "the baseline's result is constant or not finite, so a wrong patch could match it");

  const char* undiverged = reasons.inconclusive.empty() ? "pass" : "inconclusive";
  return {{"verdict", reasons.failures.empty() ? undiverged : "diverged"},
          {"candidate_vs_baseline", to_json(sides)},
          {"baseline_vs_capture", to_json(baseline)},
          {"candidate_vs_capture", to_json(candidate)},
          {"float32_twin", module.twin ? to_json(*module.twin) : Json()}};
}

constexpr const char* kRepeatedRequest =
    "the inputs do not change with the seed, so a cache that outlives a request would look fast";

void judge_budget(const GatedModule& module, const BudgetCheck& budget, const GateLimits& limits,
                  GateFailures& reasons) {
  if (budget.status == Status::diverged) {
    reasons.failures.push_back(budget.reason);
  } else if (module.keeps_state) {
    reasons.failures.emplace_back(
        "the candidate leaks state between requests (after the timed rounds its result is not the same as in "
        "a "
        "fresh process)");
  } else if (budget.status != Status::pass) {
    reasons.inconclusive.push_back(budget.reason);
  }
  if (module.repeats_request && limits.min_speedup)
    reasons.inconclusive.push_back(fmt::format("--min-speedup cannot be checked: {}", kRepeatedRequest));
}

void judge_speed(const GatedModule& module, const GateLimits& limits, Json& json, GateFailures& reasons) {
  if (module.baseline.seconds.empty()) return;
  const auto [factor, interval] = speedup_of(module.baseline.seconds, module.candidate.seconds);
  json["p50_improvement_percent"] = improvement_percent(factor);
  json["speedup"] = factor;
  if (!interval) {
    json["speed"] = "too few rounds";
    if (limits.min_speedup) reasons.inconclusive.emplace_back("there are too few rounds for --min-speedup");
    return;
  }
  json["p50_improvement_interval_percent"] = {improvement_percent(interval->low),
                                              improvement_percent(interval->high)};
  const char* unimproved = interval->high < 1 ? "slower" : "no measurable difference";
  json["speed"] = interval->low > 1 ? "faster" : unimproved;
  if (limits.min_speedup && interval->low < *limits.min_speedup) {
    reasons.failures.push_back(
        fmt::format("the speedup is {:.3f}x, and its interval starts at {:.3f}x, below --min-speedup {:.4g}x",
                    factor, interval->low, *limits.min_speedup));
  }
}

void judge_memory(const Json& module, const GateLimits& limits, GateFailures& reasons) {
  const auto peak = [&](const char* side) {
    return module.at(side).at("peak_allocated_bytes").get<double>();
  };
  std::optional<double> most = limits.max_memory_bytes;
  if (limits.max_memory_percent) most = peak("baseline") * *limits.max_memory_percent / 100;
  if (!most || peak("candidate") <= *most) return;
  reasons.failures.push_back(fmt::format("the candidate's peak memory of {} is {} over --max-memory",
                                         byte_size(peak("candidate")), byte_size(peak("candidate") - *most)));
}

// Different outputs count as the patch's effect only if the baseline is repeatable.
bool is_changed(const GatedModule& module) {
  const GatedSide& baseline = module.baseline;
  return baseline.signature != module.candidate.signature ||
         (!baseline.last && !same_outputs(baseline.first, module.candidate.first));
}

constexpr const char* kDifferentWrites = "the candidate and the baseline do not write to the same inputs";

bool modifies_other_inputs(const GatedModule& module) {
  return module.baseline.overwritten != module.candidate.overwritten;
}

// A write to an input affects only the caller, so an enclosing module must be gated too. The whole model's
// caller cannot be gated, so `output` is exempt.
bool lacks_enclosing_module(const GatedModule& module, const std::vector<GatedModule>& all) {
  return std::ranges::none_of(all, [&](const GatedModule& other) {
    return other.name == kOutput || module.name.starts_with(other.name + ".");
  });
}

constexpr const char* kUnderNsight = "--profiler-range leaves timing and kernels to Nsight";

Json checksums_of(const Outputs& outputs) {
  Json all = Json::array();
  for (const TapPiece& output : outputs) {
    const double sum = summarise(output.values).sum;
    all.push_back({{"tap", output.name},
                   {"xxh3", fmt::format("{:016x}", checksum(output.values.bytes()))},
                   {"sum", std::isfinite(sum) ? Json(sum) : Json()}});
  }
  return all;
}

Json gated_side_json(const GatedSide& side, bool on_gpu) {
  std::vector<double> ms = side.seconds;
  for (double& each : ms) each *= 1e3;
  Json json;
  Json unavailable = Json::object();
  const auto put = [&](const char* key, const Json& figure, const char* why_not) {
    json[key] = figure;
    if (figure.is_null()) unavailable[key] = why_not;
  };
  for (const auto& [key, share] :
       {std::pair{"min_ms", 0.0}, std::pair{"p50_ms", 0.5}, std::pair{"p90_ms", 0.9}})
    put(key, ms.empty() ? Json() : Json(quantile(ms, share)), kUnderNsight);
  json["rounds_ms"] = ms;
  json["peak_allocated_bytes"] = side.gpu_peaks ? side.gpu_peaks->allocated : side.peak_bytes;
  put("peak_reserved_bytes", side.gpu_peaks ? Json(side.gpu_peaks->reserved) : Json(),
      on_gpu ? "it needs LibTorch 2.10 or later" : kOnlyOnCuda);
  json["operator_calls"] = side.operator_calls;
  const char* why_no_kernels = ms.empty() ? kUnderNsight : kNoKernelsSeen;
  put("kernel_launches", side.kernel_launches > 0 ? Json(side.kernel_launches) : Json(),
      on_gpu ? why_no_kernels : kOnlyOnCuda);
  json["repeatable"] = !side.last;
  json["checksums"] = checksums_of(side.last.value_or(side.first));
  json["unavailable"] = std::move(unavailable);
  return json;
}

void judge_interface(const GatedModule& module, const GateMeasurements& measured, GateFailures& reasons) {
  if (modifies_other_inputs(module) && lacks_enclosing_module(module, measured.modules))
    reasons.inconclusive.push_back(fmt::format("{}; choose a module around it too", kDifferentWrites));
  const auto& [ours, theirs] = std::tie(module.baseline.parts.paths, module.candidate.parts.paths);
  if (ours != theirs && std::ranges::is_permutation(ours, theirs))
    reasons.inconclusive.emplace_back(
        "the candidate returns its keys in another order; check it with `lockstep run`");
}

// Adds to `reasons` why the module does not pass.
Json gated_module_json(const GatedModule& module, const ParityCriteria& criteria,
                       const BenchmarkRequest& request, const GateMeasurements& measured,
                       GateFailures& reasons) {
  Json json{{"name", module.name}};
  for (const char* key : {"status", "reasons", "changed", "parity", "baseline", "candidate",
                          "p50_improvement_percent", "p50_improvement_interval_percent", "speedup", "speed"})
    json[key] = nullptr;
  if (module.why_not_replayed.empty()) {
    json["changed"] = is_changed(module);
    if (request.budget) {
      judge_budget(module, *request.budget, request.limits, reasons);
    } else {
      json["parity"] = judge_parity(module, criteria, reasons);
      judge_interface(module, measured, reasons);
    }
    json["baseline"] = gated_side_json(module.baseline, measured.on_gpu);
    json["candidate"] = gated_side_json(module.candidate, measured.on_gpu);
    judge_speed(module, request.limits, json, reasons);
    judge_memory(json, request.limits, reasons);
  } else {
    reasons.inconclusive.push_back(module.why_not_replayed);
  }
  reasons.write_to(json);
  return json;
}

std::vector<std::string> gate_notes(const Case& test_case, const BenchmarkRequest& request,
                                    const GateMeasurements& measured, const Json& modules) {
  std::vector<std::string> notes;
  if (!measured.why_no_twin.empty())
    notes.push_back("not checked in float32, because " + measured.why_no_twin);
  if (!request.profiler_range.empty() && !measured.on_gpu)
    notes.emplace_back("--profiler-range starts no profiler on the CPU");
  if (request.budget &&
      request.baseline != (test_case.reference.model ? kNoPatch : test_case.reference.patch))
    notes.emplace_back("the error is against the case's reference, and the speedup against --baseline");
  for (const GatedModule& module : measured.modules) {
    if (module.repeats_request) notes.emplace_back(kRepeatedRequest);
    if (request.budget) continue;
    if (modifies_other_inputs(module) && !lacks_enclosing_module(module, measured.modules))
      notes.push_back(fmt::format("{}: {}", module.name, kDifferentWrites));
    if (const auto& parts = module.baseline.parts.left_out; !parts.empty())
      notes.push_back(fmt::format("{}: not compared: {}", module.name, first_few(parts)));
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
      note("the candidate's result differs from call to call");
  }
  return notes;
}

}  // namespace

Json gate_json(const Case& test_case, const BenchmarkRequest& request, const GateMeasurements& measured) {
  const ParityCriteria criteria = parity_criteria(test_case, request, request.cell.dtype);
  const Patch& patch = test_case.patches.at(request.cell.patch);
  Json modules = Json::array();
  GateFailures reasons;
  for (const GatedModule& module : measured.modules) {
    GateFailures own;
    modules.push_back(gated_module_json(module, criteria, request, measured, own));
    auto& list = own.failures.empty() ? reasons.inconclusive : reasons.failures;
    for (const Json& reason : modules.back().at("reasons"))
      list.push_back(module.name + ": " + reason.get<std::string>());
  }
  const bool changes_nothing =
      std::ranges::all_of(modules, [](const Json& module) { return module.at("changed") == false; });
  if (changes_nothing && !request.budget && !patch.unverifiable) {
    reasons.inconclusive.push_back(
        fmt::format("the patch '{}' changed nothing in these modules: the same operators ran on the same "
                    "shapes as without it",
                    request.cell.patch));
  }

  const std::string& file = request.capture.empty() ? request.save_capture : request.capture;
  Json gate = result_heading(test_case, request);
  gate["baseline_patch"] = request.baseline;
  gate["rule"] = kGateRules.at(static_cast<size_t>(criteria.check.rule));
  gate["capture"] = {{"source", request.capture.empty() ? "forward" : "file"},
                     {"file", file.empty() ? Json() : Json(file)}};
  gate["limits"] = to_json(request.limits);
  gate["profiler_range"] = nullptr;
  if (!request.profiler_range.empty()) {
    gate["profiler_range"] = {{"side", request.profiler_range}, {"bracketed", measured.on_gpu}};
    gate["rounds"] = 0;
  }
  reasons.write_to(gate);
  gate["notes"] = gate_notes(test_case, request, measured, modules);
  gate["modules"] = std::move(modules);
  gate["options"] = patch.options.empty() ? Json::object() : patch.options.back();
  gate["approximate"] = request.budget ? request.budget->approximate : Json();
  gate["steps"] = request.budget ? request.budget->steps : Json();
  return gate;
}

Json settings_json(const std::vector<Json>& gates) {
  const Json& measured =
      *std::ranges::find_if(gates, [](const Json& gate) { return !gate.at("environment").empty(); });
  Cell cell = named_combination(measured).cell;
  cell.patch = kNoPatch;
  Json all{{"schema", kBenchmarkSchema},
           {"kind", "gate"},
           {"id", combination_id(measured.at("case").get<std::string>(), cell)}};
  for (const char* key : {"environment", "warmup", "rounds", "baseline_patch"}) all[key] = measured.at(key);
  GateFailures reasons;
  for (const Json& gate : gates) {
    auto& list = gate.at("status") == "fail" ? reasons.failures : reasons.inconclusive;
    for (const Json& reason : gate.at("reasons"))
      list.push_back(gate.at("setting").get<std::string>() + ": " + reason.get<std::string>());
  }
  reasons.write_to(all);
  all["settings"] = gates;
  return all;
}

}  // namespace lockstep
