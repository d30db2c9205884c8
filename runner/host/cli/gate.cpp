#include <fmt/format.h>

#include <algorithm>

#include "cli/benchmark_options.h"
#include "cli/gate_budget.h"
#include "cli/subcommand.h"
#include "core/printable.h"
#include "core/tap_key.h"
#include "launch/size_estimate.h"
#include "os/file_io.h"
#include "perf/gate.h"
#include "perf/statistics.h"
#include "report/reports.h"

namespace lockstep {
namespace {

// A string is empty if its flag was not given.
struct GateOptions {
  BenchmarkOptions benchmark;
  std::vector<std::string> patches;
  std::vector<std::string> sweeps;
  std::vector<std::string> modules;
  std::string capture;
  std::string save_capture;
  std::string min_speedup;
  std::string max_memory;
  std::string profiler_range;
  std::string out;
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

void check_settings(const GateOptions& options, const std::vector<GateSetting>& settings, Launcher launcher) {
  if (settings.size() > 1 && !(options.save_capture.empty() && options.profiler_range.empty()))
    throw InputError({}, "--save-capture and --profiler-range take one patch with one setting");
  const auto lossy = std::ranges::find_if(
      settings, [](const GateSetting& each) { return each.patch().approximate.has_value(); });
  if (launcher == Launcher::outer && (settings.size() > 1 || lossy != settings.end())) {
    throw InputError(
        {},
        "an approximate patch and several settings need several launches, so start lockstep once, "
        "without mpirun or srun");
  }
  const bool is_whole = std::ranges::count(options.modules, kOutput) == std::ssize(options.modules);
  if (lossy == settings.end() || (is_whole && options.capture.empty() && options.save_capture.empty()))
    return;
  throw InputError({}, fmt::format("patch '{}' is approximate, so it is judged and timed on the whole model, "
                                   "without --modules, --capture or --save-capture",
                                   lossy->chosen.cell.patch));
}

void make_report_folder(const std::filesystem::path& folder) {
  try {
    make_folder(folder);
  } catch (const std::system_error& error) {
    throw InputError({}, fmt::format("--out: {}", error.what()));
  }
}

// A setting that fails to run becomes a row with the status `error`, unless all of them do.
Json gate_settings(const GateOptions& options, const std::vector<GateSetting>& settings,
                   BenchmarkRequest request, OuterRanks& outer_ranks) {
  const StopRequest stop(std::nullopt);
  const auto budgets = check_budgets(settings, options.benchmark, stop);
  std::vector<Json> gates;
  std::vector<std::string> failures;
  for (size_t i = 0; i < settings.size(); ++i) {
    const auto& [label, chosen] = settings[i];
    request = completed_request(request, options.benchmark, chosen);
    const std::optional<BudgetCheck>& budget = request.budget = budgets[i];
    if (request.modules.empty() && (budget || (settings.size() > 1 && request.capture.empty())))
      request.modules = {std::string(kOutput)};
    if (settings.size() > 1)
      fmt::print(stderr, "Timing {} ({}/{})\n", printable(label), i + 1, settings.size());
    try {
      if (budget && budget->approximate.is_null()) throw std::runtime_error(budget->reason);
      gates.push_back(
          launch_benchmark(launcher_of(options.benchmark), chosen.test_case, request, outer_ranks));
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      failures.emplace_back(error.what());
      if (!stop.reason().empty()) throw;
      gates.push_back(
          gate_json(chosen.test_case, request,
                    {.modules = {{.name = std::string(kOutput), .why_not_replayed = error.what()}}}));
    }
    gates.back()["setting"] = label;
  }
  if (failures.size() == settings.size()) throw std::runtime_error(failures.front());
  return gates.size() == 1 ? gates.front() : settings_json(gates);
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
  const Launcher launcher = launcher_of(options.benchmark);
  const std::vector<GateSetting> settings =
      choose_settings(options.benchmark.choice, options.patches, options.sweeps);
  check_settings(options, settings, launcher);
  if (!options.out.empty()) make_report_folder(options.out);
  announce_cell(settings.front().chosen);
  const Json result = gate_settings(options, settings, request, outer_ranks);
  print_benchmark(options.benchmark, result, gate_text);
  if (!options.out.empty()) {
    write_reports(options.out, {.measurements = std::vector<Json>(1, result)});
    fmt::print(stderr, "Wrote {} and junit.xml\n",
               printable((std::filesystem::path(options.out) / "report.html").string()));
  }
  if (result.at("status") == "pass") return 0;
  return result.at("status") == "fail" ? 1 : 3;
}

}  // namespace

Subcommand gate_subcommand() {
  const auto options = std::make_shared<GateOptions>();
  BenchmarkOptions& benchmark = options->benchmark;
  Argument patch = argument::repeated("--patch", "PATCH,...", options->patches,
                                      "The patch to test (the candidate), or several to compare");
  patch.required = true;
  return {.name = "gate",
          .summary = "Compare a patch with its baseline, module by module: numerics, time and memory",
          .footer =
              "Example:\n  lockstep gate cases/qwen-image.yaml --patch fused_qkv --modules '*.attn' "
              "--min-speedup 1.05\n"
              "  lockstep gate case.yaml --patch cache --sweep threshold=0.05,0.1,0.2 --out sweep\n\n"
              "An approximate patch is timed on the whole model, and judged against its budget.\n"
              "Exits 0 if every setting passes, 1 if the outputs diverge or a budget or limit is missed, "
              "2 on bad input, 3 if something was not tested.",
          .arguments = benchmark_arguments(
              benchmark, std::move(patch),
              {
                  argument::repeated("--sweep", "OPTION=A,B", options->sweeps,
                                     "Compare these values of one of the patch's options"),
                  argument::text("--out", "DIR", options->out,
                                 "Write junit.xml and report.html, which plots error against speedup"),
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
