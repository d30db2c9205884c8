
#include "cli/benchmark_options.h"
#include "cli/subcommand.h"
#include "perf/profile_result.h"

namespace lockstep {
namespace {

struct ProfileOptions {
  BenchmarkOptions benchmark{.choice = {.has_layout = true}};
  std::optional<double> peak_tflops;
  std::string trace;
};

int run_profile(const ProfileOptions& options) {
  OuterRanks outer_ranks;
  if (options.peak_tflops.value_or(1) <= 0) throw InputError({}, "--peak-tflops must be above 0");
  const BenchmarkRequest request{.kind = BenchmarkKind::profile,
                                 .warmup = 2,
                                 .rounds = 5,
                                 .peak_tflops = options.peak_tflops,
                                 .trace = output_file("--trace", options.trace)};
  const BenchmarkOptions& benchmark = options.benchmark;
  const Launcher launcher = launcher_of(benchmark);
  const ChosenCell chosen = choose_cell(benchmark.choice);
  announce_cell(chosen);
  const Json result = launch_benchmark(launcher, chosen.test_case,
                                       completed_request(request, benchmark, chosen), outer_ranks);
  print_benchmark(benchmark, result, profile_text);
  return 0;
}

}  // namespace

Subcommand profile_subcommand() {
  const auto options = std::make_shared<ProfileOptions>();
  BenchmarkOptions& benchmark = options->benchmark;
  return {
      .name = "profile",
      .summary = "Profile a forward pass: operators, shapes, FLOPs, time and percentage of peak",
      .footer =
          "Example:\n  lockstep profile cases/qwen-image.yaml --only '*batch=2,ulysses=2' --trace "
          "trace.json\n\n"
          "Exits 2 on bad input, 3 if the model fails.",
      .arguments = benchmark_arguments(
          benchmark,
          argument::text("--patch", "PATCH", benchmark.choice.patch,
                         "Also profile this patch, next to the baseline"),
          {
              argument::integer("--warmup", "N", benchmark.warmup, 0,
                                "Untimed forward passes first (default: 2)"),
              argument::integer("--rounds", "N", benchmark.rounds, 1, "Timed forward passes (default: 5)"),
              argument::number("--peak-tflops", "RATE", options->peak_tflops,
                               "Peak TFLOP/s of one device (default: measured with a matmul)"),
              argument::text("--trace", "FILE", options->trace, "Write a Chrome trace, for Perfetto"),
          }),
      .run = [options](const std::string&) { return run_profile(*options); },
      .launches_ranks = true};
}

}  // namespace lockstep
