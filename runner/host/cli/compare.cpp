#include <chrono>
#include <cstdio>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "core/format.h"
#include "history/compare_recordings.h"
#include "os/document.h"
#include "report/reports.h"
#include "report/run_summary.h"
#include "results/run_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct CompareOptions {
  std::string reference;
  std::string variant;
  std::string jitter;
  std::string oracle;
  std::string out;
  std::vector<std::string> overrides;
  bool json = false;
};

std::string compare_command(const CompareOptions& options, const std::string& program) {
  std::vector<std::string> words{program, "compare", fs::absolute(options.reference),
                                 fs::absolute(options.variant)};
  if (!options.jitter.empty()) words.insert(words.end(), {"--jitter", fs::absolute(options.jitter)});
  if (!options.oracle.empty()) words.insert(words.end(), {"--oracle", fs::absolute(options.oracle)});
  for (const std::string& each : options.overrides) words.insert(words.end(), {"--set", each});
  return shell_command(words);
}

int compare(const CompareOptions& options, const std::string& program) {
  const auto began = std::chrono::steady_clock::now();
  const fs::path root = options.out.empty() ? dated_folder("results") : fs::path(options.out);
  RunRecord record = compare_recordings({options.reference, options.variant, options.jitter, options.oracle},
                                        options.overrides, root);
  record.combinations.front().rerun = compare_command(options, program);
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  write_run_record(root, record);
  print_output(options.json ? json_text(to_json(record), 2) + "\n"
                            : run_summary(record, root, program, Style::of(stdout)));
  write_reports(root, {.runs = {{root, record}}, .program = program});
  return exit_code_for(record);
}

}  // namespace

Subcommand compare_subcommand() {
  const auto options = std::make_shared<CompareOptions>();
  return {
      .name = "compare",
      .summary = "Compare two recordings of lockstep.record(), and write a run folder",
      .footer =
          "Example:\n  lockstep compare runs/dense runs/sp2 --jitter runs/dense-jitter\n\n"
          "Exits 0 if they agree, 1 on a divergence, 2 on bad input, 3 if something was not tested.",
      .arguments = {argument::text("reference", "REFERENCE", options->reference,
                                   "The recording of the plain model"),
                    argument::text("variant", "VARIANT", options->variant, "The recording to check"),
                    argument::text("--jitter", "DIR", options->jitter,
                                   "The reference again, recorded with jitter=True, to measure its noise"),
                    argument::text("--oracle", "DIR", options->oracle,
                                   "The reference again, in higher precision, to measure its noise"),
                    argument::text("--out", "DIR", options->out,
                                   "The run folder (default: a new one under results/)"),
                    argument::repeated("--set", "KEY=VALUE", options->overrides,
                                       "Set a key of `check`, `expect` or `model.placements`, as in a case"),
                    argument::flag("--json", options->json, "Print run.json instead of the summary")},
      .run = [options](const std::string& program) { return compare(*options, program); }};
}

}  // namespace lockstep
