#include "cli/trace.h"

#include <fmt/format.h>

#include "core/error.h"
#include "report/find_combination.h"
#include "store/document.h"
#include "store/run_paths.h"

namespace lockstep {

int trace(const TraceOptions& options) {
  std::error_code error;
  if (!std::filesystem::exists(RunPaths{options.run_folder}.record(), error) && !error) {
    throw InputError({options.run_folder}, "it is not the folder of a finished run: it has no run.json");
  }
  const RunRecord run = read_run_record(options.run_folder);
  const Trace found = load_trace(options.run_folder, find_combination(run, options.id), options.selection);
  fmt::print("{}", options.json ? json_text(to_json(found), 2) + "\n" : to_text(found, Style::of(stdout)));
  return 0;
}

}  // namespace lockstep
