#pragma once

// The request that `lockstep gate` and `lockstep profile` send to their ranks.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "perf/benchmark_target.h"
#include "results/verdict.h"

namespace lockstep {

enum class BenchmarkKind : uint8_t { gate, profile };

struct GateLimits {
  // A factor, such as 1.05.
  std::optional<double> min_speedup;
  std::optional<double> max_memory_bytes;
  // A percentage of the baseline's peak memory.
  std::optional<double> max_memory_percent;
};

// What an ordinary run of the cell says about an approximate patch. It takes the place of parity.
struct BudgetCheck {
  Status status = Status::not_run;
  std::string reason;
  // As in run.json.
  Json approximate;
  Json steps;
};

// Paths are absolute, or empty if the flag was not given.
struct BenchmarkRequest {
  BenchmarkKind kind = BenchmarkKind::gate;
  std::string device = "auto";
  // cell.patch is the candidate. It equals `baseline` in a profile of the baseline alone.
  Cell cell;
  std::string baseline = kNoPatch;
  int warmup = 0;
  int rounds = 1;

  // For `gate` only. `profiler_range` is "baseline", "candidate" or empty.
  std::vector<std::string> modules;
  std::string capture;
  std::string save_capture;
  std::string profiler_range;
  GateLimits limits;
  // Set for an approximate candidate.
  std::optional<BudgetCheck> budget;

  // For `profile` only.
  std::optional<double> peak_tflops;
  std::string trace;

  const std::string& patch_of(Side side) const { return side == Side::baseline ? baseline : cell.patch; }
};

Json to_json(const BenchmarkRequest& request);
BenchmarkRequest benchmark_request_from(const Json& json);
Json to_json(const GateLimits& limits);

inline constexpr int kBenchmarkSchema = 1;

// The first keys of the result, which are the same for both commands.
Json result_heading(const Case& test_case, const BenchmarkRequest& request);

// The files in the temporary folder that the command shares with its ranks.
struct BenchmarkPaths {
  std::filesystem::path root;

  std::filesystem::path request() const { return root / "request.json"; }
  std::filesystem::path resolved_case() const { return root / "case.yaml"; }
  // The journal of rank 0's steps and result.
  std::filesystem::path progress() const { return root / "progress.jsonl"; }
  // The journal of failures and deaths. All ranks share it, so that the first failure comes first.
  std::filesystem::path failures() const { return root / "failures.jsonl"; }
};

}  // namespace lockstep
