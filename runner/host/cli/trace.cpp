#include <fmt/format.h>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "core/error.h"
#include "os/document.h"
#include "report/tap_export.h"
#include "report/trace.h"
#include "results/find_combination.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

struct TraceOptions {
  std::string run_folder;
  // An id, or a glob or substring that matches only one.
  std::string id;
  TraceSelection selection;
  std::optional<int> sample;
  bool json = false;
  // Each is empty if its flag was not given.
  std::string exported_tap;
  std::string side;
  std::optional<int> rank;
};

void export_tap(const TraceOptions& options, const CombinationRecord& combination) {
  if (options.json || !options.selection.taps.empty())
    throw InputError({}, "--export writes one tensor, so leave out --json and --taps");
  const Array values = load_exported_tap(options.run_folder, combination,
                                         {.tap = options.exported_tap,
                                          .side = options.side.empty() ? "variant" : options.side,
                                          .sample = options.sample.value_or(0),
                                          .rank = options.rank,
                                          .twin = options.selection.twin});
  print_output(json_text({{"dtype", name_of(values.dtype())}, {"shape", values.shape()}}) + "\n");
  print_output({reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size()});
}

int trace(const TraceOptions& options) {
  std::error_code error;
  if (!std::filesystem::exists(RunPaths{options.run_folder}.record(), error) && !error) {
    throw InputError({options.run_folder}, "it is not the folder of a finished run: it has no run.json");
  }
  const RunRecord run = read_run_record(options.run_folder);
  const CombinationRecord& combination = find_combination(run, options.id);
  if (!options.exported_tap.empty()) {
    export_tap(options, combination);
    return 0;
  }
  if (!options.side.empty() || options.rank) throw InputError({}, "--side and --rank belong to --export");
  const Trace found = load_trace(options.run_folder, combination, options.selection);
  print_output(options.json ? json_text(to_json(found), 2) + "\n" : to_text(found, Style::of(stdout)));
  return 0;
}

}  // namespace

Subcommand trace_subcommand() {
  const auto options = std::make_shared<TraceOptions>();
  return {
      .name = "trace",
      .summary = "Show one combination of a run, tap by tap",
      .footer =
          "Example:\n  lockstep trace results/ulysses '0,dtype=float32,batch=2,ulysses' --taps "
          "'*blocks.0.attn*'",
      .arguments =
          {
              argument::text("folder", "RUN", options->run_folder, "The run folder"),
              argument::text("id", "ID", options->id,
                             "A combination's id, or a glob or substring that matches only one"),
              argument::repeated("--taps", "GLOB", options->selection.taps, "Show only the taps that match"),
              argument::integer("--sample", "I", options->sample, 0,
                                "Show this sample (default: each tap's worst)"),
              argument::flag("--twin", options->selection.twin, "Show the float32 twin's figures"),
              argument::flag("--json", options->json, "Print JSON instead of a table"),
              argument::text(
                  "--export", "TAP", options->exported_tap,
                  "Write one sample of this tap: a line of JSON with dtype and shape, then the bytes"),
              argument::choice("--side", {"variant", "reference", "oracle"}, options->side,
                               "For --export: whose tensor (default: variant)"),
              argument::integer("--rank", "R", options->rank, 0, "For --export: only this rank's piece"),
          },
      .run = [options](const std::string&) {
        options->selection.sample = options->sample;
        return trace(*options);
      }};
}

}  // namespace lockstep
