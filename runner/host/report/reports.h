#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/json.h"
#include "results/run_record.h"

namespace lockstep {

struct RunResult {
  // Where the record's paths start from, as the user named it.
  std::filesystem::path folder;
  RunRecord record;
};

// What a report tells of.
struct Report {
  // Oldest first. The last is the one reported, with what is new taken from its record's `changes`; the
  // others are its history. There may be none.
  std::vector<RunResult> nights;
  // What `lockstep gate --json` and `lockstep profile --json` printed.
  std::vector<Json> measurements;
  // What the user calls lockstep, for the commands that a report suggests.
  std::string program = "lockstep";
  // Globs of ids. These combinations get their taps and heat map in the page, whatever its size.
  std::vector<std::string> detailed;
};

// 0, 1 or 3: the gravest of the last night's and the gates'.
int exit_code_for(const Report& report);

// An activation file that is missing or damaged is named in the page, and is no error.
std::string report_page(const Report& report);
std::string junit_xml(const Report& report);
// Short enough for a comment on a pull request.
std::string report_markdown(const Report& report);

// Writes junit.xml and report.html into `folder`, which is made if need be. If one can't be written, no older
// one is left in its place, the other is still written, and then this throws std::runtime_error.
void write_reports(const std::filesystem::path& folder, const Report& report);

// The same for a run that has just ended, into its folder. Its results are safe by then, so a failure is only
// a warning on stderr.
void write_run_reports(const std::filesystem::path& folder, const RunRecord& record,
                       const std::string& program);

}  // namespace lockstep
