#include "perf/request.h"

#include "os/document.h"
#include "results/run_record.h"

namespace lockstep {
namespace {

const char* kind_name(BenchmarkKind kind) { return kind == BenchmarkKind::gate ? "gate" : "profile"; }

Json budget_check_json(const std::optional<BudgetCheck>& check) {
  if (!check) return {};
  return {{"status", name_of(check->status)},
          {"reason", check->reason},
          {"approximate", check->approximate},
          {"steps", check->steps}};
}

std::optional<BudgetCheck> budget_check_from(const Json& json) {
  if (json.is_null()) return std::nullopt;
  return BudgetCheck{parse_status(json.at("status").get<std::string>()).value_or(Status::error),
                     json.at("reason").get<std::string>(), json.at("approximate"), json.at("steps")};
}

}  // namespace

Json to_json(const GateLimits& limits) {
  return {{"min_speedup", or_null(limits.min_speedup)},
          {"max_memory_bytes", or_null(limits.max_memory_bytes)},
          {"max_memory_percent", or_null(limits.max_memory_percent)}};
}

Json to_json(const BenchmarkRequest& request) {
  return {{"schema", kBenchmarkSchema},
          {"kind", kind_name(request.kind)},
          {"device", request.device},
          {"cell", combination_json("", "", request.cell)},
          {"baseline", request.baseline},
          {"warmup", request.warmup},
          {"rounds", request.rounds},
          {"modules", request.modules},
          {"capture", request.capture},
          {"save_capture", request.save_capture},
          {"profiler_range", request.profiler_range},
          {"limits", to_json(request.limits)},
          {"budget", budget_check_json(request.budget)},
          {"peak_tflops", or_null(request.peak_tflops)},
          {"trace", request.trace}};
}

BenchmarkRequest benchmark_request_from(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto limit = [&](const char* key) { return optional_at<double>(json.at("limits"), key); };
  return {
      .kind = text("kind") == kind_name(BenchmarkKind::gate) ? BenchmarkKind::gate : BenchmarkKind::profile,
      .device = text("device"),
      .cell = named_combination(json.at("cell")).cell,
      .baseline = text("baseline"),
      .warmup = json.at("warmup").get<int>(),
      .rounds = json.at("rounds").get<int>(),
      .modules = json.at("modules").get<std::vector<std::string>>(),
      .capture = text("capture"),
      .save_capture = text("save_capture"),
      .profiler_range = text("profiler_range"),
      .limits = {limit("min_speedup"), limit("max_memory_bytes"), limit("max_memory_percent")},
      .budget = budget_check_from(json.at("budget")),
      .peak_tflops = optional_at<double>(json, "peak_tflops"),
      .trace = text("trace")};
}

Json result_heading(const Case& test_case, const BenchmarkRequest& request) {
  Json heading{{"schema", kBenchmarkSchema}, {"kind", kind_name(request.kind)}};
  heading.update(
      combination_json(combination_id(test_case.name, request.cell), test_case.name, request.cell));
  heading.update({{"environment", Json::object()}, {"warmup", request.warmup}, {"rounds", request.rounds}});
  return heading;
}

}  // namespace lockstep
