#include <fmt/format.h>

#include "cli/benchmark_options.h"
#include "cli/subcommand.h"
#include "launch/size_estimate.h"
#include "perf/gate.h"
#include "perf/statistics.h"

namespace lockstep {
namespace {

// A string is empty if its flag was not given.
struct GateOptions {
  BenchmarkOptions benchmark;
  std::vector<std::string> modules;
  std::string capture;
  std::string save_capture;
  std::string min_speedup;
  std::string max_memory;
  std::string profiler_range;
};

double speedup_limit(const std::string& text) {
  for (const char* unit : {"", "x"}) {
    if (const auto factor = parse_exactly<double>(text, unit); factor && *factor >= 0) return *factor;
  }
  if (const auto percent = parse_exactly<double>(text, "%"); percent && *percent < 100)
    return 100 / (100 - *percent);
  throw InputError(
      {}, fmt::format("--min-speedup takes a factor such as 1.05, or a p50 improvement such as 5%, not '{}'",
                      text));
}

GateLimits limits_of(const GateOptions& options) {
  GateLimits limits;
  if (!options.min_speedup.empty()) limits.min_speedup = speedup_limit(options.min_speedup);
  if (options.max_memory.empty()) return limits;
  limits.max_memory_percent = parse_exactly<double>(options.max_memory, "%");
  if (!limits.max_memory_percent) limits.max_memory_bytes = parse_byte_size(options.max_memory);
  if (limits.max_memory_percent.value_or(limits.max_memory_bytes.value_or(-1)) < 0) {
    throw InputError({},
                     fmt::format("--max-memory takes a size such as 512MB or 2GiB, or a percentage of the "
                                 "baseline's peak such as 100%, not '{}'",
                                 options.max_memory));
  }
  return limits;
}

void check_gate_flags(const GateOptions& options) {
  const std::optional<int>& rounds = options.benchmark.rounds;
  if (!options.profiler_range.empty() && (rounds || !options.min_speedup.empty()))
    throw InputError({}, "--profiler-range times nothing, so it takes neither --rounds nor --min-speedup");
  if (!options.min_speedup.empty() && rounds.value_or(kLeastRounds) < kLeastRounds)
    throw InputError(
        {}, fmt::format("--min-speedup needs at least {} rounds for a confidence interval", kLeastRounds));
  std::error_code ignored;
  if (!options.save_capture.empty() && std::filesystem::exists(options.save_capture, ignored))
    throw InputError({options.save_capture}, "the file exists, and --save-capture overwrites nothing");
  if (!options.capture.empty() && !std::filesystem::is_regular_file(options.capture, ignored))
    throw InputError({options.capture}, "there is no such file; --save-capture writes one");
}

int run_gate(const GateOptions& options) {
  OuterRanks outer_ranks;
  check_gate_flags(options);
  const BenchmarkRequest request{
      .kind = BenchmarkKind::gate,
      .warmup = 5,
      .rounds = 30,
      .modules = options.modules,
      .capture = options.capture.empty() ? "" : std::filesystem::absolute(options.capture).string(),
      .save_capture = output_file("--save-capture", options.save_capture),
      .profiler_range = options.profiler_range,
      .limits = limits_of(options)};
  const Json result = launch_benchmark(options.benchmark, request, outer_ranks, gate_text);
  if (result.at("status") == "pass") return 0;
  return result.at("status") == "fail" ? 1 : 3;
}

}  // namespace

Subcommand gate_subcommand() {
  const auto options = std::make_shared<GateOptions>();
  BenchmarkOptions& benchmark = options->benchmark;
  Argument patch =
      argument::text("--patch", "PATCH", benchmark.choice.patch, "The patch to test (the candidate)");
  patch.required = true;
  return {.name = "gate",
          .summary = "Compare a patch with its baseline, module by module: numerics, time and memory",
          .footer =
              "Example:\n  lockstep gate cases/qwen-image.yaml --patch fused_qkv --modules '*.attn' "
              "--min-speedup 1.05\n\n"
              "Exits 0 if it passes, 1 if the outputs diverge or a limit is missed, 2 on bad input, "
              "3 if something was not tested.",
          .arguments = benchmark_arguments(
              benchmark, std::move(patch),
              {
                  argument::many("--modules", "GLOB", options->modules,
                                 "The modules to replay (default: the first, middle and last block)"),
                  argument::text("--capture", "FILE", options->capture,
                                 "Read the modules' inputs and outputs from this file"),
                  argument::text("--save-capture", "FILE", options->save_capture,
                                 "Save the modules' inputs and outputs, for --capture"),
                  argument::integer("--warmup", "N", benchmark.warmup, 0,
                                    "Untimed rounds before the timed ones (default: 5)"),
                  argument::integer("--rounds", "N", benchmark.rounds, 1,
                                    "Timed calls of each side (default: 30)"),
                  argument::text("--min-speedup", "FACTOR", options->min_speedup,
                                 "Fail if the speedup's confidence interval starts below this: 1.05, or 5%"),
                  argument::text(
                      "--max-memory", "SIZE", options->max_memory,
                      "Fail if the candidate's peak memory exceeds this: 512MB, or 100% of the baseline's"),
                  argument::choice("--profiler-range", {"baseline", "candidate"}, options->profiler_range,
                                   "Instead of timing, mark one warmed-up call of each module for Nsight"),
              }),
          .run = [options](const std::string&) { return run_gate(*options); },
          .launches_ranks = true};
}

}  // namespace lockstep
