#include "cli/trace.h"

#include <fmt/format.h>

#include "report/find_combination.h"
#include "store/document.h"

namespace lockstep {

int trace(const TraceOptions& options) {
  const RunRecord run = read_run_record(options.run_folder);
  const Trace found = load_trace(options.run_folder, find_combination(run, options.id), options.selection);
  fmt::print("{}", options.json ? json_text(to_json(found), 2) + "\n" : to_text(found));
  return 0;
}

}  // namespace lockstep
