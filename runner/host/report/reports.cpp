#include "report/reports.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "os/file_io.h"
#include "report/summary.h"

namespace lockstep {

int exit_code_for(const Report& report) {
  int code = report.runs.empty() ? 0 : exit_code_for(report.runs.back().record);
  for (const Json& each : report.measurements) {
    if (!is_gate(each)) continue;
    const std::string status = string_member(each, "status");
    if (status != "pass") code = std::max(code, status == "fail" ? 1 : 3);
  }
  return code;
}

void write_reports(const std::filesystem::path& folder, const Report& report) {
  make_folder(folder);
  std::string failures;
  for (const auto& [name, make] :
       {std::pair{"junit.xml", &junit_xml}, std::pair{"report.html", &report_page}}) {
    const std::filesystem::path file = folder / name;
    try {
      replace_file(file, make(report));
    } catch (const std::exception& error) {
      // A stale file could be mistaken for this run's.
      unlink(file.c_str());
      failures.append(failures.empty() ? "" : "; ").append(error.what());
    }
  }
  if (!failures.empty()) throw std::runtime_error(failures);
}

}  // namespace lockstep
