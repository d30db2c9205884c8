#include "perf/operator_totals.h"
#include "perf/profile_result.h"
#include "perf/statistics.h"

namespace lockstep {
namespace {

constexpr size_t kOtherOperatorsKept = 20;

// The total time of all rows, or of the rows of one kind.
double ms_in(const std::vector<OperatorTally::Row>& rows, std::string_view kind = "") {
  double ms = 0;
  for (const OperatorTally::Row& row : rows) {
    if (kind.empty() || row.arithmetic.kind == kind) ms += row.ms;
  }
  return ms;
}

Json profile_summary(const ProfiledSide& side, const OperatorTally& tally, bool on_gpu) {
  const double seconds = quantile(side.seconds, 0.5);
  const double tflops = static_cast<double>(tally.flops) / seconds / 1e12;
  Json summary{{"total_ms", 1e3 * seconds},
               {"operator_ms", ms_in(tally.operators) + ms_in(tally.others)},
               {"matmul_ms", ms_in(tally.operators, "matmul")},
               {"convolution_ms", ms_in(tally.operators, "convolution")},
               {"attention_ms", ms_in(tally.operators, "attention")},
               {"collective_ms", ms_in(tally.collectives)},
               {"total_flops", tally.flops},
               {"tflops", tflops},
               {"peak_tflops", side.peak.tflops},
               {"peak_source", side.peak.is_measured ? "measured" : "given"},
               {"peak_detail", side.peak.detail},
               {"share_of_peak_percent", 100 * tflops / side.peak.tflops},
               {"operator_calls", tally.operator_calls},
               {"kernel_launches", tally.kernel_launches},
               {"unavailable", Json::object()}};
  const auto withhold = [&](const char* key, const char* why) {
    summary[key] = nullptr;
    summary["unavailable"][key] = why;
  };
  if (!on_gpu) withhold("kernel_launches", kOnlyOnCuda);
  if (on_gpu && tally.kernel_launches == 0) {
    for (const char* key : {"operator_ms", "matmul_ms", "convolution_ms", "attention_ms", "kernel_launches"})
      withhold(key, kNoKernelsSeen);
    if (side.timelines.size() > 1 && !tally.has_host_collectives) withhold("collective_ms", kNoKernelsSeen);
  }
  return summary;
}

Json profiled_side_json(const BenchmarkRequest& request, const ProfiledSide& side, bool on_gpu) {
  const OperatorTally tally = tally_of(side.timelines, on_gpu);
  const bool has_times = !on_gpu || tally.kernel_launches > 0;
  const auto time_of = [&](const OperatorTally::Row& row) { return has_times ? Json(row.ms) : Json(); };
  Json json{{"name", name_of(side.side)},
            {"patch", request.patch_of(side.side)},
            {"summary", profile_summary(side, tally, on_gpu)},
            {"operators", Json::array()},
            {"other_operators", Json::array()},
            {"flops_by_operator", Json::object()},
            {"flops_by_module", Json::object()},
            {"collectives", Json::array()}};
  for (const OperatorTally::Row& row : tally.operators) {
    const int64_t flops = row.calls * row.arithmetic.flops;
    json["operators"].push_back({{"name", row.name},
                                 {"kind", row.arithmetic.kind},
                                 {"shapes", row.arithmetic.operands},
                                 {"dtype", row.arithmetic.dtype},
                                 {"calls", row.calls},
                                 {"flops", flops},
                                 {"ms", time_of(row)}});
    Json& by_operator = json["flops_by_operator"];
    by_operator[row.name] = by_operator.value(row.name, int64_t{0}) + flops;
  }
  for (const OperatorTally::Row& row : tally.others) {
    // On a GPU, views take no time.
    if (json["other_operators"].size() == kOtherOperatorsKept || (has_times && row.ms == 0)) break;
    json["other_operators"].push_back({{"name", row.name}, {"calls", row.calls}, {"ms", time_of(row)}});
  }
  for (const auto& [module, flops] : tally.flops_by_module) json["flops_by_module"][module] = flops;
  for (const OperatorTally::Row& row : tally.collectives)
    json["collectives"].push_back({{"name", row.name}, {"calls", row.calls}, {"ms", row.ms}});
  return json;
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

}  // namespace lockstep
