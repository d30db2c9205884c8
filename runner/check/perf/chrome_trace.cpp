#include <fmt/format.h>

#include <array>
#include <cmath>
#include <map>

#include "perf/flops.h"
#include "perf/profile_result.h"

namespace lockstep {
namespace {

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
    if (const auto arithmetic = arithmetic_of(span)) arguments["flops"] = arithmetic->flops;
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
          {"otherData", {{"schema", kMeterSchema}}}};
}

}  // namespace lockstep
