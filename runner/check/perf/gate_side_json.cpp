#include <fmt/format.h>

#include <cmath>

#include "compare/measure.h"
#include "core/checksum.h"
#include "perf/gate.h"
#include "perf/statistics.h"
#include "perf/timeline.h"

namespace lockstep {
namespace {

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

}  // namespace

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

}  // namespace lockstep
