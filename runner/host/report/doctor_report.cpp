#include "report/doctor_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/build_info.h"
#include "core/format.h"
#include "launch/launcher.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

struct Findings {
  Json ranks = Json::array();
  Json checks = Json::array();
  // The check that began last, if it has not ended.
  std::string trying;
  bool done = false;
  std::string other_output;
};

Findings findings_in(const std::string& output) {
  Findings found;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find(kFindingPrefix);
    const Json finding = start == std::string::npos
                             ? Json()
                             : Json::parse(line.substr(start + kFindingPrefix.size()), nullptr, false);
    if (!finding.is_object()) {
      if (!line.empty()) found.other_output += line + "\n";
      continue;
    }
    if (finding.contains("rank")) found.ranks.push_back(finding["rank"]);
    if (finding.contains("check")) found.checks.push_back(finding["check"]);
    found.trying = finding.value("trying", "");
    found.done = found.done || finding.contains("done");
  }
  return found;
}

Json launch_problem(const DoctorLaunch& launch, const Findings& found) {
  if (!launch.trouble.empty())
    return launch.trouble + (found.trying.empty() ? "" : ", during " + found.trying);
  if (!found.done) return "the ranks left before they were done";
  // Under another MPI's launcher, each is rank 0 of a job of its own.
  if (std::ssize(found.ranks) != launch.ranks || found.ranks.back()["rank"] != launch.ranks - 1) {
    return fmt::format("the {} did not come up as one MPI job; the launcher must suit lockstep's MPI library",
                       counted(launch.ranks, "rank"));
  }
  return {};
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : "none"; }

std::string versions_text(const Json& diagnosis) {
  Table table;
  table.add_row({"lockstep", diagnosis["lockstep"]});
  table.add_row({"launcher", diagnosis["launcher"]});
  if (diagnosis["ranks"].empty()) return table.render();
  const Json& first = diagnosis["ranks"][0];
  table.add_row({"LibTorch", fmt::format("{} ({})", text_of(first.value("torch", Json())),
                                         text_of(first["cpu_capability"]))});
  table.add_row({"MPI", text_of(first["mpi"])});
  table.add_row({"CUDA", text_of(first["cuda"])});
  table.add_row({"NCCL", text_of(first["nccl"])});
  table.add_row({"collectives", text_of(first["backend"])});
  if (first["why_cpu"].is_string()) table.add_row({"on the CPU", "because " + text_of(first["why_cpu"])});
  return table.render();
}

std::string ranks_text(const Json& ranks) {
  if (ranks.empty()) return "";
  Table table({Align::right});
  table.add_row({"rank", "host", "device"});
  for (const Json& rank : ranks) {
    std::vector<std::string> row{rank["rank"].dump(), rank["host"], rank["device"]};
    if (const Json& gpu = rank["gpu"]; gpu.is_object()) {
      row.insert(row.end(), {gpu["name"], byte_size(gpu["memory"]), gpu["uuid"]});
    }
    table.add_row(row);
  }
  return "\n" + table.render();
}

}  // namespace

Json diagnose(const DoctorLaunch& launch) {
  Findings found = findings_in(launch.output);
  const Json problem = launch_problem(launch, found);
  found.checks.insert(found.checks.begin(),
                      Json{{"name", "launch"}, {"ok", problem.is_null()}, {"problem", problem}});
  const bool ok = std::ranges::all_of(found.checks, [](const Json& check) { return check["ok"] == true; });
  return {{"schema", 1},
          {"ok", ok},
          {"lockstep", kVersion},
          {"launcher", launch.launcher},
          {"ranks", found.ranks},
          {"checks", found.checks},
          {"output", found.other_output}};
}

std::string diagnosis_text(const Json& diagnosis) {
  Table checks;
  for (const Json& check : diagnosis["checks"]) {
    checks.add_row({check["name"], check["ok"] == true ? "ok" : "FAILED: " + text_of(check["problem"])});
  }
  std::string text = versions_text(diagnosis) + ranks_text(diagnosis["ranks"]) + "\n" + checks.render();
  if (const std::string output = diagnosis["output"]; diagnosis["ok"] == false && !output.empty()) {
    text += "\nThe launcher and the ranks printed:\n" + output;
  }
  return text;
}

}  // namespace lockstep
