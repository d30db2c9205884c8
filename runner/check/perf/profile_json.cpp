#include <fmt/format.h>

#include <array>
#include <cmath>
#include <map>

#include "perf/flops.h"
#include "perf/operator_totals.h"
#include "perf/profile_result.h"
#include "perf/statistics.h"

namespace lockstep {
namespace {

constexpr size_t kOtherOperatorsKept = 20;
// In the order of OperatorCost::Kind.
constexpr std::array kOperatorKinds{"matmul", "convolution", "attention"};

// The total time of all rows, or of the rows of one kind.
double ms_in(const std::vector<OperatorTotals::Row>& rows, std::optional<OperatorCost::Kind> kind = {}) {
  double ms = 0;
  for (const OperatorTotals::Row& row : rows) {
    if (!kind || row.cost.kind == *kind) ms += row.ms;
  }
  return ms;
}

Json profile_summary(const ProfiledSide& side, const OperatorTotals& totals, bool on_gpu) {
  const double seconds = quantile(side.seconds, 0.5);
  const double tflops = static_cast<double>(totals.flops) / seconds / 1e12;
  Json summary{{"total_ms", 1e3 * seconds},
               {"operator_ms", ms_in(totals.operators) + ms_in(totals.others)},
               {"matmul_ms", ms_in(totals.operators, OperatorCost::Kind::matmul)},
               {"convolution_ms", ms_in(totals.operators, OperatorCost::Kind::convolution)},
               {"attention_ms", ms_in(totals.operators, OperatorCost::Kind::attention)},
               {"collective_ms", ms_in(totals.collectives)},
               {"total_flops", totals.flops},
               {"tflops", tflops},
               {"peak_tflops", side.peak.tflops},
               {"peak_source", side.peak.is_measured ? "measured" : "given"},
               {"peak_detail", side.peak.detail},
               {"share_of_peak_percent", 100 * tflops / side.peak.tflops},
               {"operator_calls", totals.operator_calls},
               {"kernel_launches", totals.kernel_launches},
               {"unavailable", Json::object()}};
  const auto mark_unavailable = [&](const char* key, const char* why) {
    summary[key] = nullptr;
    summary["unavailable"][key] = why;
  };
  if (!on_gpu) mark_unavailable("kernel_launches", kOnlyOnCuda);
  if (on_gpu && totals.kernel_launches == 0) {
    for (const char* key : {"operator_ms", "matmul_ms", "convolution_ms", "attention_ms", "kernel_launches"})
      mark_unavailable(key, kNoKernelsSeen);
    if (side.timelines.size() > 1 && !totals.has_host_collectives)
      mark_unavailable("collective_ms", kNoKernelsSeen);
  }
  return summary;
}

Json profiled_side_json(const BenchmarkRequest& request, const ProfiledSide& side, bool on_gpu) {
  const OperatorTotals totals = operator_totals(side.timelines, on_gpu);
  const bool has_times = !on_gpu || totals.kernel_launches > 0;
  const auto time_of = [&](const OperatorTotals::Row& row) { return has_times ? Json(row.ms) : Json(); };
  Json json{{"name", name_of(side.side)},
            {"patch", request.patch_of(side.side)},
            {"summary", profile_summary(side, totals, on_gpu)},
            {"operators", Json::array()},
            {"other_operators", Json::array()},
            {"flops_by_operator", Json::object()},
            {"flops_by_module", Json::object()},
            {"collectives", Json::array()}};
  for (const OperatorTotals::Row& row : totals.operators) {
    const int64_t flops = row.calls * row.cost.flops;
    json["operators"].push_back({{"name", row.name},
                                 {"kind", kOperatorKinds.at(static_cast<size_t>(row.cost.kind))},
                                 {"shapes", row.cost.operands},
                                 {"dtype", row.cost.dtype},
                                 {"calls", row.calls},
                                 {"flops", flops},
                                 {"ms", time_of(row)}});
    Json& by_operator = json["flops_by_operator"];
    by_operator[row.name] = by_operator.value(row.name, int64_t{0}) + flops;
  }
  for (const OperatorTotals::Row& row : totals.others) {
    // On a GPU, views take no time.
    if (json["other_operators"].size() == kOtherOperatorsKept || (has_times && row.ms == 0)) break;
    json["other_operators"].push_back({{"name", row.name}, {"calls", row.calls}, {"ms", time_of(row)}});
  }
  for (const auto& [module, flops] : totals.flops_by_module) json["flops_by_module"][module] = flops;
  for (const OperatorTotals::Row& row : totals.collectives)
    json["collectives"].push_back({{"name", row.name}, {"calls", row.calls}, {"ms", row.ms}});
  return json;
}

// In the order of Span::Kind.
constexpr std::array kTraceCategories{"operator", "module", "collective", "kernel", "transfer"};

Json trace_label(const char* what, int process, int thread, const std::string& name) {
  return {{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}};
}

double to_nanosecond(double microseconds) { return std::round(microseconds * 1e3) / 1e3; }

void add_trace_process(Json& events, int process, const Timeline& timeline) {
  // Spans on one thread must nest, so overlapping collectives get separate threads.
  std::map<std::string, int> threads;
  double collectives_end = 0;
  int overlapping = 0;
  for (const Span& span : timeline.spans) {
    std::string track = fmt::format("{} {}", span.is_on_gpu() ? "GPU stream" : "thread", span.track);
    if (span.kind == Span::Kind::collective && !span.parent) {
      overlapping = span.start < collectives_end ? overlapping + 1 : 0;
      collectives_end = std::max(collectives_end, span.start + span.duration);
      track = fmt::format("collectives {}", overlapping);
    }
    const auto [thread, is_new] = threads.try_emplace(track, static_cast<int>(threads.size()) + 1);
    if (is_new) events.push_back(trace_label("thread_name", process, thread->second, track));

    Json arguments = Json::object();
    if (!span.shapes.empty()) arguments = {{"shapes", span.shapes}, {"types", span.types}};
    if (const auto cost = operator_cost(span)) arguments["flops"] = cost->flops;
    if (span.is_on_gpu() && span.parent) arguments["operator"] = timeline.spans[*span.parent].name;
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"cat", kTraceCategories.at(static_cast<size_t>(span.kind))},
                      {"pid", process},
                      {"tid", thread->second},
                      {"ts", to_nanosecond(span.start)},
                      {"dur", to_nanosecond(span.duration)},
                      {"args", std::move(arguments)}});
  }
}

}  // namespace

Json profile_json(const Case& test_case, const BenchmarkRequest& request,
                  const std::vector<ProfiledSide>& sides, bool on_gpu) {
  Json all = Json::array();
  for (const ProfiledSide& side : sides) all.push_back(profiled_side_json(request, side, on_gpu));
  Json profile = result_heading(test_case, request);
  profile["ranks"] = request.cell.layout.ranks();
  profile["total_flops"] = all.back().at("summary").at("total_flops");
  profile["trace"] = request.trace.empty() ? Json() : Json(request.trace);
  profile["sides"] = std::move(all);
  return profile;
}

Json chrome_trace(const BenchmarkRequest& request, const std::vector<ProfiledSide>& sides) {
  Json events = Json::array();
  int process = 0;
  for (const ProfiledSide& side : sides) {
    for (size_t rank = 0; rank < side.timelines.size(); ++rank) {
      std::string name = fmt::format("{} ({})", name_of(side.side), request.patch_of(side.side));
      if (side.timelines.size() > 1) name += fmt::format(", rank {}", rank);
      events.push_back(trace_label("process_name", ++process, 0, name));
      add_trace_process(events, process, side.timelines[rank]);
    }
  }
  return {{"traceEvents", std::move(events)},
          {"displayTimeUnit", "ms"},
          {"otherData", {{"schema", kBenchmarkSchema}}}};
}

}  // namespace lockstep
