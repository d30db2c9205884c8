#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "cli/case_options.h"
#include "cli/output.h"
#include "cli/run_history.h"
#include "cli/subcommand.h"
#include "core/format.h"
#include "core/printable.h"
#include "history/commits.h"
#include "launch/make_job.h"
#include "launch/make_record.h"
#include "launch/outer_ranks.h"
#include "launch/supervisor.h"
#include "os/document.h"
#include "report/reports.h"
#include "report/run_summary.h"
#include "results/shards.h"
#include "terminal/progress.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A string is empty if its flag was not given.
struct RunOptions {
  CaseOptions cases;
  std::string out;
  std::string device;
  std::string launcher;
  std::string time_limit;
  std::string max_bytes;
  std::string scratch;
  std::string cache;
  std::string cache_size;
  std::string baseline;
  std::string rerun_failed;
  bool recompute_reference = false;
  bool resume = false;
  bool json = false;
};

std::optional<int64_t> size_option(std::string_view flag, const std::string& text) {
  const std::optional<int64_t> bytes = parse_byte_size(text);
  if (bytes || text.empty()) return bytes;
  throw InputError({}, fmt::format("{} takes a size such as 500MB, 1.5T or 2GiB, not '{}'", flag, text));
}

CacheOptions cache_of(const RunOptions& options) {
  CacheOptions cache{.recomputes_reference = options.recompute_reference || !options.baseline.empty()};
  cache.max_bytes = size_option("--cache-size", options.cache_size).value_or(cache.max_bytes);
  if (options.cache.empty()) {
    if (!options.cache_size.empty()) throw InputError({}, "--cache-size needs --cache, the folder to limit");
    return cache;
  }
  cache.folder = fs::absolute(options.cache);
  std::error_code error;
  fs::create_directories(cache.folder, error);
  if (error) throw InputError({options.cache}, "cannot make the folder of --cache: " + error.message());
  return cache;
}

fs::path out_of(const RunOptions& options) {
  if (!options.out.empty()) return options.out;
  if (options.resume) throw InputError({}, "--resume needs --out, the folder of the run to finish");
  return dated_folder("results");
}

Sweep sweep_with_progress(const Plan& plan, const RunFolder& folder, SupervisorOptions supervision,
                          const StopRequest& stop) {
  Progress progress(plan.combinations.size());
  progress.note(fmt::format("Running {} on {}", counted(std::ssize(plan.combinations), "combination"),
                            counted(supervision.ranks, "rank")));
  supervision.on_progress = [&](size_t done) { progress.update(done); };
  supervision.on_notice = [&](const std::string& notice) { progress.note(notice); };
  return supervise(plan, folder, supervision, stop);
}

// Returns false if there is nothing to run.
bool complete_options(RunOptions& options) {
  if (!options.rerun_failed.empty() && !select_failed(options.rerun_failed, options.cases, options.device))
    return false;
  if (options.cases.paths.empty()) throw InputError({}, "cases is required; see `lockstep run --help`");
  if (options.device.empty()) options.device = "auto";
  return true;
}

int run(RunOptions options, const std::string& program) {
  const auto began = std::chrono::steady_clock::now();
  OuterRanks outer_ranks;
  const StopRequest stop(parse_time_limit(options.time_limit));
  const Launcher launcher = choose_launcher(options.launcher, options.cases.ranks, current_environment());
  const fs::path out = out_of(options);
  if (!complete_options(options)) return 0;
  const std::optional<SavedRun> baseline = load_baseline(options.baseline, out);
  const Plan plan = with_jitter_runs(load_plan(options.cases));
  const int default_ranks = std::max(widest_run(plan), allocated_gpus(current_environment()));
  const SupervisorOptions supervision{
      .launcher = launcher,
      .rank_program = rank_program(),
      .ranks = available_ranks(options.cases).value_or(default_ranks),
      .device = options.device,
      .storage = {size_option("--max-bytes", options.max_bytes), options.scratch},
      .cache = cache_of(options),
      .on_launch = [&] { outer_ranks.mark_used(); }};
  const auto shard = parse_shard(options.cases.shard);
  const RunFolder folder(shard ? out / shard_name(*shard) : out, plan, fingerprints_of(plan, options.device),
                         options.resume);
  const fs::path& root = folder.paths().root;
  const RunRecord::Origin origin = origin_of(plan, options.cases, options.device, folder.paths());
  if (shard) write_whole_sweep(root, *shard, plan, options.cases, origin, program);
  const Json commits = commits_of(plan, folder.paths().journal() / "git.log");

  RunRecord record = make_record(plan, sweep_with_progress(plan, folder, supervision, stop), launcher);
  for (CombinationRecord& each : record.combinations)
    each.rerun = rerun_command(program, origin, each.case_name, each.id);
  record.origin = origin;
  record.environment["commits"] = commits;
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  if (!record.stopped.empty()) {
    fmt::print(stderr, "lockstep: {}\nTo continue, repeat the command with {}\n", printable(record.stopped),
               shell_command({"--out", out.string(), "--resume"}));
  }
  // run.json is written first, because a job that is being stopped may be killed at any moment.
  write_run_record(root, record);
  if (baseline) {
    const bool is_partial = shard || !options.rerun_failed.empty();
    record.changes = changes_json(*baseline, {root, record}, plan, is_partial);
    write_run_record(root, record);
  }
  print_output(options.json ? json_text(to_json(record), 2) + "\n"
                            : run_summary(record, root, program, Style::of(stdout)));
  try {
    write_reports(root, {.runs = {{root, record}}, .program = program});
  } catch (const std::exception& error) {
    fmt::print(stderr,
               "lockstep: warning: {}. The results are in run.json, and `lockstep report` tries again\n",
               printable(error.what()));
  }
  return exit_code_for(record);
}

}  // namespace

Subcommand run_subcommand() {
  const auto options = std::make_shared<RunOptions>();
  std::vector<Argument> arguments = case_arguments(options->cases);
  arguments.front().may_be_left_out = true;
  arguments.insert(
      arguments.end(),
      {
          argument::text("--out", "DIR", options->out, "The run folder (default: a new one under results/)"),
          argument::device(options->device),
          argument::launcher(options->launcher),
          argument::flag("--resume", options->resume, "Finish the interrupted run in --out"),
          argument::text("--time-limit", "TIME", options->time_limit,
                         "Stop cleanly after a time such as 90s, 45m, 1h30m or 01:30:00"),
          argument::text("--max-bytes", "SIZE", options->max_bytes,
                         "Size limit for the activation files, such as 500MB (default: the free disk space)"),
          argument::text("--scratch", "DIR", options->scratch,
                         "Store references and oracles here while their variants run"),
          argument::text("--cache", "DIR", options->cache, "Keep references and oracles here for later runs"),
          argument::text("--cache-size", "SIZE", options->cache_size,
                         "Size limit for --cache (default: 20GB)"),
          argument::flag("--recompute-reference", options->recompute_reference,
                         "Take no reference from --cache, so that drift shows; --baseline implies it"),
          argument::text("--baseline", "RUN", options->baseline,
                         "Report what changed since this earlier run"),
          argument::text("--rerun-failed", "RUN", options->rerun_failed,
                         "Run only the combinations that failed or did not run in RUN; cases are optional"),
          argument::flag("--json", options->json, "Print run.json instead of the matrix"),
      });
  return {.name = "run",
          .summary = "Run every combination and compare it with its reference",
          .footer =
              "Example:\n  lockstep run cases/qwen-image.yaml --only '*ulysses=2' --out results/ulysses\n\n"
              "Exits 0 if all agreed, 1 on a divergence, 2 on bad input, 3 if something was not tested.",
          .arguments = std::move(arguments),
          .run = [options](const std::string& program) { return run(*options, program); },
          .launches_ranks = true};
}

}  // namespace lockstep
