#include <fmt/format.h>

#include <algorithm>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "core/error.h"
#include "core/glob.h"
#include "core/printable.h"
#include "history/baseline.h"
#include "os/document.h"
#include "os/file_io.h"
#include "report/reports.h"
#include "report/run_summary.h"
#include "results/run_paths.h"
#include "results/shards.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct ReportOptions {
  std::vector<std::string> paths;
  std::string baseline;
  std::string out;
  std::vector<std::string> detailed;
  bool markdown = false;
  bool json = false;
};

Json read_measurement(const fs::path& file) {
  Json json = read_document(file, 1);
  const Json kind = json.value("kind", Json());
  if (kind != "gate" && kind != "profile")
    throw InputError({file.string()}, "it is not a run folder, nor the JSON of a gate or a profile");
  return json;
}

// Merges shards that were listed one by one. The result goes to --out, or to their parent folder if that has
// no other shards.
SavedRun merge_named_shards(const std::vector<fs::path>& shards, const std::string& out) {
  const fs::path parent = fs::canonical(shards.front()).parent_path();
  const fs::path folder = out.empty() ? fs::proximate(parent) : fs::path(out);
  SavedRun merged = merge_shards(shards, folder);
  const auto is_in_parent = [&](const fs::path& each) { return fs::canonical(each).parent_path() == parent; };
  if (out.empty() &&
      (!std::ranges::all_of(shards, is_in_parent) || shard_folders(parent).size() != shards.size()))
    throw InputError({}, "name the folder that holds all the shards, or give --out to merge only these");
  if (fs::exists(RunPaths{folder}.fingerprints()))
    throw InputError({folder.string()},
                     "it holds a run, which a merge would overwrite; choose another --out");
  return merged;
}

// Returns the runs in command-line order, and appends gates and profiles to `measurements`.
std::vector<SavedRun> load_inputs(const ReportOptions& options, std::vector<Json>& measurements) {
  std::vector<SavedRun> runs;
  std::vector<fs::path> shards;
  size_t place_of_shards = 0;
  for (const fs::path path : options.paths) {
    std::error_code ignored;
    if (is_shard_folder(path)) {
      shards.push_back(path);
      place_of_shards = runs.size();
    } else if (fs::is_regular_file(path, ignored) && path.filename() != RunPaths{}.record()) {
      measurements.push_back(read_measurement(path));
    } else {
      runs.push_back(load_run(path));
    }
  }
  if (!shards.empty())
    runs.insert(runs.begin() + static_cast<ptrdiff_t>(place_of_shards),
                merge_named_shards(shards, options.out));
  return runs;
}

// Also copies the cases, so that other commands accept the folder as a run folder.
void save_merge(const SavedRun& merged) {
  const RunPaths paths{merged.folder};
  make_folder(paths.root);
  write_run_record(paths.root, merged.record);
  for (const fs::path& shard : merged.shards) {
    std::error_code ignored;
    // Never overwrite: this may be the folder with the user's own case files.
    fs::copy(RunPaths{shard}.cases(), paths.cases(), fs::copy_options::skip_existing, ignored);
  }
}

void add_changes(const ReportOptions& options, std::vector<SavedRun>& runs) {
  if (!options.baseline.empty()) {
    if (runs.empty()) throw InputError({}, "--baseline needs a run to compare with it");
    runs.back().record.changes = to_json(changes_since(load_run(options.baseline), runs.back()));
  } else if (runs.size() > 1) {
    runs.back().record.changes = to_json(changes_since(runs[runs.size() - 2], runs.back()));
  } else if (!runs.empty() && !runs.back().record.changes.is_null()) {
    try {
      changes_from_json(runs.back().record.changes);
    } catch (const std::exception& error) {
      throw InputError({RunPaths{runs.back().folder}.record().string()},
                       std::string("it is damaged: ") + error.what());
    }
  }
}

void check_detailed(const std::vector<std::string>& globs, const std::vector<SavedRun>& runs) {
  for (const std::string& glob : globs) {
    const auto matches = [&](const CombinationRecord& each) { return glob_matches(glob, each.id); };
    if (runs.empty() || std::ranges::none_of(runs.back().record.combinations, matches))
      throw InputError({}, fmt::format("--detail '{}' matches no combination", glob));
  }
}

int report(const ReportOptions& options, const std::string& program) {
  if (options.markdown && options.json) throw InputError({}, "choose one of --markdown and --json");
  Report report{.program = program, .detailed = options.detailed};
  report.runs = load_inputs(options, report.measurements);
  std::vector<SavedRun>& runs = report.runs;
  if (runs.empty() && options.json) throw InputError({}, "--json prints a run, and none was named");
  if (runs.empty() && options.out.empty() && !options.markdown)
    throw InputError({}, "without a run there is no folder for the report; give --out or --markdown");
  check_detailed(options.detailed, runs);
  add_changes(options, runs);

  // Only the last run's merge is saved.
  if (!runs.empty() && !runs.back().shards.empty()) save_merge(runs.back());

  const fs::path out = options.out.empty() && !runs.empty() ? runs.back().folder : fs::path(options.out);

  if (options.markdown) {
    print_output(report_markdown(report));
  } else if (!runs.empty()) {
    print_output(options.json
                     ? json_text(to_json(runs.back().record), 2) + "\n"
                     : run_summary(runs.back().record, runs.back().folder, program, Style::of(stdout)));
  }
  if (!runs.empty() && !runs.back().record.stopped.empty())
    fmt::print(stderr, "lockstep: the run is not complete: {}\n", printable(runs.back().record.stopped));
  if (!out.empty()) {
    write_reports(out, report);
    fmt::print(stderr, "Wrote {} and junit.xml\n", printable((out / "report.html").string()));
  }
  return exit_code_for(report);
}

}  // namespace

Subcommand report_subcommand() {
  const auto options = std::make_shared<ReportOptions>();
  return {
      .name = "report",
      .summary = "Merge shards or several runs into one report, and list what changed",
      .footer =
          "Example:\n  lockstep report results/tonight --baseline results/last-night\n\n"
          "Exits as the last run would: 0 if all agreed, 1 on a divergence, 3 if something was left "
          "untested\n"
          "or a shard is missing or unfinished; 2 for a duplicated shard, or shards of different sweeps.",
      .arguments =
          {
              argument::many("runs", "RUN", options->paths,
                             "Run folders, oldest first; folders of shards; the JSON of a gate or a profile"),
              argument::text("--baseline", "RUN", options->baseline,
                             "The run to compare the last run with (default: the one before it)"),
              argument::text("--out", "DIR", options->out,
                             "The folder for report.html and junit.xml (default: the last run's folder)"),
              argument::repeated("--detail", "GLOB", options->detailed,
                                 "Always include the taps and heat map of matching combinations in the page"),
              argument::flag("--markdown", options->markdown, "Print Markdown instead of the matrix"),
              argument::flag("--json", options->json, "Print the last run's run.json, with its changes"),
          },
      .run = [options](const std::string& program) { return report(*options, program); }};
}

}  // namespace lockstep
