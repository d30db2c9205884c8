#include "perf/timeline.h"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>
#include <unordered_map>

#include "os/file_io.h"
#include "perf/benchmark_target.h"

namespace lockstep {
namespace {

struct ParsedSpan {
  Span span;
  // The id that an operation shares with the GPU work that it launches, or 0.
  int64_t link = 0;
  // A process group's work runs asynchronously, so it does not nest in the thread that started it.
  bool is_async = false;
};

bool strip_prefix(std::string& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.erase(0, prefix.size());
  return true;
}

std::optional<ParsedSpan> parse_span(const Json& event) {
  ParsedSpan parsed;
  Span& span = parsed.span;
  span.name = event.value("name", "");
  const std::string category = event.value("cat", "");
  const bool is_range = category == "user_annotation";
  if (category == "kernel") {
    span.kind = Span::Kind::kernel;
  } else if (category == "gpu_memcpy" || category == "gpu_memset") {
    span.kind = Span::Kind::transfer;
  } else if (is_range && strip_prefix(span.name, kModuleRange)) {
    span.kind = Span::Kind::module;
  } else if (is_range && strip_prefix(span.name, kCollectiveRange)) {
    span.kind = Span::Kind::collective;
  } else if ((is_range || category == "cpu_op") && strip_prefix(span.name, "gloo:")) {
    span.kind = Span::Kind::collective;
    parsed.is_async = true;
  } else if (category != "cpu_op") {
    return std::nullopt;
  }
  span.start = event.value("ts", 0.0);
  span.duration = std::max(0.0, event.value("dur", 0.0));
  if (const Json track = event.value("tid", Json()); track.is_number()) span.track = track.get<int64_t>();
  const Json arguments = event.value("args", Json::object());
  parsed.link = arguments.value("External id", int64_t{0});
  span.shapes = arguments.value("Input Dims", Json::array());
  span.types = arguments.value("Input type", Json::array());
  span.values = arguments.value("Concrete Inputs", Json::array());
  return parsed;
}

std::vector<Span> nested_spans(std::vector<ParsedSpan> all) {
  // The GPU's clock may run ahead of the host's, so its spans go last.
  std::ranges::stable_sort(all, {}, [](const ParsedSpan& parsed) {
    return std::tuple(parsed.span.is_on_gpu(), parsed.span.start, -parsed.span.duration);
  });
  std::vector<Span> spans;
  spans.reserve(all.size());
  std::map<int64_t, std::vector<size_t>> open_on;
  std::unordered_map<int64_t, size_t> linked;
  for (auto& [span, link, is_async] : all) {
    if (span.is_on_gpu()) {
      if (const auto found = linked.find(link); found != linked.end()) span.parent = found->second;
    } else if (!is_async) {
      std::vector<size_t>& open = open_on[span.track];
      // Compare the midpoint, because the times are rounded.
      const double middle = span.start + (span.duration / 2);
      while (!open.empty() && spans[open.back()].start + spans[open.back()].duration < middle)
        open.pop_back();
      if (!open.empty()) span.parent = open.back();
      open.push_back(spans.size());
      if (link != 0) linked[link] = spans.size();
    }
    spans.push_back(std::move(span));
  }
  const double origin = spans.empty() ? 0 : std::ranges::min(spans, {}, &Span::start).start;
  for (Span& span : spans) span.start -= origin;
  return spans;
}

// Ignores the release of memory that was allocated before the call.
int64_t peak_of_allocations(std::vector<const Json*> events, bool on_host) {
  std::ranges::stable_sort(events, {}, [](const Json* event) { return event->value("ts", 0.0); });
  std::unordered_map<int64_t, int64_t> taken;
  int64_t level = 0;
  int64_t peak = 0;
  for (const Json* event : events) {
    const Json& arguments = event->at("args");
    if ((arguments.at("Device Type") == 0) != on_host) continue;
    const int64_t bytes = std::max<int64_t>(0, arguments.at("Bytes").get<int64_t>());
    level += bytes - std::exchange(taken[arguments.at("Addr").get<int64_t>()], bytes);
    peak = std::max(peak, level);
  }
  return peak;
}

// The profiler writes non-finite numbers, such as a kernel's occupancy, as `inf` or `nan`, which is not JSON.
std::string replace_non_finite(std::string text) {
  for (const std::string_view word : {"inf", "-inf", "nan", "-nan"}) {
    const std::string bare = std::string("\": ").append(word);
    for (size_t at = text.find(bare); at != std::string::npos; at = text.find(bare, at + 1))
      text.replace(at + bare.size() - word.size(), word.size(), "0" + std::string(word.size() - 1, ' '));
  }
  return text;
}

// Excludes markers such as "Torch-Compiled Region".
bool is_operator_call(const Span& span) {
  return span.kind == Span::Kind::operation &&
         (span.name.find("::") != std::string::npos || span.name.starts_with("triton_"));
}

}  // namespace

int64_t Timeline::operator_calls() const {
  std::vector<bool> within_call(spans.size());
  int64_t calls = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    const std::optional<size_t> parent = spans[i].parent;
    within_call[i] = parent && (within_call[*parent] || is_operator_call(spans[*parent]));
    if (!within_call[i] && is_operator_call(spans[i])) ++calls;
  }
  return calls;
}

int64_t Timeline::kernel_launches() const {
  return std::ranges::count(spans, Span::Kind::kernel, &Span::kind);
}

std::vector<std::string> Timeline::signature() const {
  std::vector<std::string> calls;
  calls.reserve(spans.size());
  for (const Span& span : spans) {
    if (is_operator_call(span) || span.kind == Span::Kind::kernel)
      calls.push_back(span.name + span.shapes.dump() + span.types.dump());
  }
  std::ranges::sort(calls);
  return calls;
}

Timeline timeline_of(const Json& trace) {
  std::vector<ParsedSpan> parsed;
  std::vector<const Json*> allocations;
  for (const Json& event : trace.at("traceEvents")) {
    if (event.value("name", "") == "[memory]") allocations.push_back(&event);
    if (event.value("ph", "") != "X") continue;
    if (std::optional<ParsedSpan> span = parse_span(event)) parsed.push_back(std::move(*span));
  }
  return {nested_spans(std::move(parsed)), peak_of_allocations(allocations, true),
          peak_of_allocations(allocations, false)};
}

Timeline read_timeline(const std::filesystem::path& file) {
  try {
    return timeline_of(Json::parse(replace_non_finite(read_file(file))));
  } catch (const std::exception& error) {
    throw std::runtime_error(std::string("cannot read what PyTorch's profiler recorded: ") + error.what());
  }
}

}  // namespace lockstep
