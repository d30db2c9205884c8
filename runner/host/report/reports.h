#pragma once

// Writes runs, gates and profiles as an HTML page, JUnit XML or Markdown.

#include <filesystem>
#include <string>
#include <vector>

#include "core/json.h"
#include "results/saved_run.h"

namespace lockstep {

// The inputs of a report.
struct Report {
  // Oldest first, and possibly empty. The report is about the last run, and takes the baseline comparison
  // from its record's `changes`. The others appear as history.
  std::vector<SavedRun> runs;
  // The output of `lockstep gate --json` and `lockstep profile --json`.
  std::vector<Json> measurements;
  // The program's name in the commands that the report suggests.
  std::string program = "lockstep";
  // Globs of ids. Matching combinations always get all their details, regardless of the page's size.
  std::vector<std::string> detailed;
};

// 0, 1 or 3: the highest exit code of the last run and the gates.
int exit_code_for(const Report& report);

// A missing or damaged activation file is noted in the page, and does not throw.
std::string report_page(const Report& report);
std::string junit_xml(const Report& report);
// Short enough for a comment on a pull request.
std::string report_markdown(const Report& report);

// Writes junit.xml and report.html into `folder`, creating it if needed. If one file cannot be written, this
// removes its old version, still writes the other, and then throws std::runtime_error.
void write_reports(const std::filesystem::path& folder, const Report& report);

}  // namespace lockstep
