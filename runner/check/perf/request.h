#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "perf/benchmark_target.h"

namespace lockstep {

struct GateLimits {
  // A factor.
  std::optional<double> min_speedup;
  std::optional<double> max_memory_bytes;
  // Of the baseline's.
  std::optional<double> max_memory_percent;
};

// What `lockstep gate` or `lockstep profile` asks of its ranks. Paths are absolute, and "" if not given.
struct BenchmarkRequest {
  // "gate" or "profile".
  std::string kind;
  std::string device = "auto";
  // Its patch is the candidate. A profile of the baseline alone has the baseline's.
  Cell cell;
  std::string baseline = kNoPatch;
  int warmup = 0;
  int rounds = 1;

  std::vector<std::string> modules;
  std::string capture;
  std::string save_capture;
  // A side's name.
  std::string profiler_range;
  GateLimits limits;

  std::optional<double> peak_tflops;
  std::string trace;

  const std::string& patch_of(Side side) const { return side == Side::baseline ? baseline : cell.patch; }
};

Json to_json(const BenchmarkRequest& request);
BenchmarkRequest meter_request_from(const Json& json);
Json to_json(const GateLimits& limits);

inline constexpr int kMeterSchema = 1;

// The keys that both commands' results start with.
Json result_heading(const Case& test_case, const BenchmarkRequest& request);

// The folder through which the command and its ranks talk.
struct BenchmarkPaths {
  std::filesystem::path root;

  std::filesystem::path request() const { return root / "request.json"; }
  std::filesystem::path resolved_case() const { return root / "case.yaml"; }
  // A line for each step that rank 0 begins.
  std::filesystem::path steps() const { return root / "steps"; }
  std::filesystem::path log() const { return root / "log"; }
  std::filesystem::path result() const { return root / "result.json"; }
  // A line of JSON for each rank that fails: its `reason`, and its `mistakes` if the input was bad.
  std::filesystem::path failures() const { return root / "failures"; }
};

// In place of a run folder, and followed by the folder above.
inline constexpr const char* kMeterArgument = "--meter";
// A step that starts so has a longer limit than the case's `timeout`.
inline constexpr std::string_view kLoadingStep = "loading";

}  // namespace lockstep
