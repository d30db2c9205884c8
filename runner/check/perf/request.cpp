#include "perf/request.h"

#include "os/document.h"

namespace lockstep {
namespace {

Json cell_fields(const Cell& cell) {
  return {{"preset", cell.preset},
          {"seed", cell.seed},
          {"dtype", name_of(cell.dtype)},
          {"batch", cell.batch},
          {"padding", cell.trim ? "trim" : "keep"},
          {"patch", cell.patch},
          {"layout", layout_json(cell.layout)}};
}

Cell cell_of_fields(const Json& json) {
  Cell cell{json.at("preset").get<std::string>(),
            json.at("seed").get<int64_t>(),
            parse_dtype(json.at("dtype").get<std::string>()).value_or(DType::float32),
            json.at("batch").get<int64_t>(),
            json.at("padding") == "trim",
            json.at("patch").get<std::string>()};
  cell.layout = layout_from_json(json.at("layout"));
  return cell;
}

}  // namespace

Json to_json(const GateLimits& limits) {
  return {{"min_speedup", or_null(limits.min_speedup)},
          {"max_memory_bytes", or_null(limits.max_memory_bytes)},
          {"max_memory_percent", or_null(limits.max_memory_percent)}};
}

Json to_json(const BenchmarkRequest& request) {
  return {{"schema", kMeterSchema},
          {"kind", request.kind},
          {"device", request.device},
          {"cell", cell_fields(request.cell)},
          {"baseline", request.baseline},
          {"warmup", request.warmup},
          {"rounds", request.rounds},
          {"modules", request.modules},
          {"capture", request.capture},
          {"save_capture", request.save_capture},
          {"profiler_range", request.profiler_range},
          {"limits", to_json(request.limits)},
          {"peak_tflops", or_null(request.peak_tflops)},
          {"trace", request.trace}};
}

BenchmarkRequest meter_request_from(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto limit = [&](const char* key) { return optional_at<double>(json.at("limits"), key); };
  return {.kind = text("kind"),
          .device = text("device"),
          .cell = cell_of_fields(json.at("cell")),
          .baseline = text("baseline"),
          .warmup = json.at("warmup").get<int>(),
          .rounds = json.at("rounds").get<int>(),
          .modules = json.at("modules").get<std::vector<std::string>>(),
          .capture = text("capture"),
          .save_capture = text("save_capture"),
          .profiler_range = text("profiler_range"),
          .limits = {limit("min_speedup"), limit("max_memory_bytes"), limit("max_memory_percent")},
          .peak_tflops = optional_at<double>(json, "peak_tflops"),
          .trace = text("trace")};
}

Json result_heading(const Case& test_case, const BenchmarkRequest& request) {
  Json heading{{"schema", kMeterSchema},
               {"kind", request.kind},
               {"id", combination_id(test_case.name, request.cell)},
               {"case", test_case.name}};
  heading.update(cell_fields(request.cell));
  heading.update({{"environment", Json::object()}, {"warmup", request.warmup}, {"rounds", request.rounds}});
  return heading;
}

}  // namespace lockstep
