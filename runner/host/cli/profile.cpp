#include <fmt/format.h>

#include "cli/benchmark_options.h"
#include "cli/subcommand.h"
#include "os/document.h"
#include "perf/profile_result.h"

namespace lockstep {
namespace {

struct ProfileOptions {
  MeterOptions meter{.choice = {.has_layout = true}};
  std::optional<double> peak_tflops;
  std::string trace;
};

int run_profile(const ProfileOptions& options) {
  OuterRanks outer_ranks;
  if (options.peak_tflops.value_or(1) <= 0) throw InputError({}, "--peak-tflops must be above 0");
  const BenchmarkRequest request{.kind = "profile",
                                 .warmup = 2,
                                 .rounds = 5,
                                 .peak_tflops = options.peak_tflops,
                                 .trace = output_file("--trace", options.trace)};
  const Json result = run_meter(options.meter, request, outer_ranks);
  const Style style = Style::of(stdout);
  fmt::print("{}",
             options.meter.json ? json_text(result, 2) + "\n" : style.safe(profile_text(result, style)));
  return 0;
}

}  // namespace

Subcommand profile_subcommand() {
  const auto options = std::make_shared<ProfileOptions>();
  MeterOptions& meter = options->meter;
  return {.name = "profile",
          .summary = "List a forward's operators, their shapes, FLOPs and time, and its share of peak",
          .footer =
              "Example:\n  lockstep profile cases/qwen-image.yaml --only '*batch=2,ulysses=2' --trace "
              "trace.json\n\n"
              "Exits 2 on bad input, 3 if the model fails.",
          .arguments = meter_arguments(
              meter,
              argument::text("--patch", "PATCH", meter.choice.patch, "Show this patch beside the baseline"),
              {
                  argument::integer("--warmup", "N", meter.warmup, 0,
                                    "Forwards before the timed ones (default: 2)"),
                  argument::integer("--rounds", "N", meter.rounds, 1, "Timed forwards (default: 5)"),
                  argument::number("--peak-tflops", "RATE", options->peak_tflops,
                                   "One device's peak (default: that of a measured matmul)"),
                  argument::text("--trace", "FILE", options->trace, "Write a Chrome trace, for Perfetto"),
              }),
          .run = [options](const std::string&) { return run_profile(*options); },
          .launches_ranks = true};
}

}  // namespace lockstep
