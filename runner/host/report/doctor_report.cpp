#include "report/doctor_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/build_info.h"
#include "core/format.h"
#include "terminal/table.h"

namespace lockstep {
namespace {

Json check_json(const std::string& name, const std::string& problem) {
  return {{"name", name}, {"ok", problem.empty()}, {"problem", problem.empty() ? Json() : Json(problem)}};
}

std::string without_events(const std::string& output) {
  std::string rest;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !decode_event(line)) rest += line + "\n";
  }
  return rest;
}

std::string launch_problem(const Task& task, const TaskOutcome& outcome, const Json& ranks) {
  if (!outcome.error.empty()) {
    const bool in_a_check =
        !outcome.events.empty() && std::holds_alternative<event::Step>(outcome.events.back());
    return outcome.error + (in_a_check ? ", during " + outcome.step.name : "");
  }
  // Under the launcher of a different MPI library, each process is rank 0 of its own job.
  if (std::ssize(ranks) == task.ranks && ranks.back()["rank"] == task.ranks - 1) return "";
  return fmt::format("the {} did not come up as one MPI job; the launcher must match lockstep's MPI library",
                     counted(task.ranks, "rank"));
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
  if (first.contains("why_no_libtorch")) table.add_row({"", text_of(first["why_no_libtorch"])});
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

Json diagnose(const Task& task, const TaskOutcome& outcome) {
  Json ranks = Json::array();
  Json checks = Json::array();
  for (const Event& event : outcome.events) {
    if (const auto* joined = std::get_if<event::Joined>(&event))
      ranks.emplace_back(Json{{"rank", joined->rank}, {"host", joined->host}}).update(joined->environment);
    if (const auto* checked = std::get_if<event::Checked>(&event))
      checks.push_back(check_json(checked->name, checked->problem));
  }
  checks.insert(checks.begin(), check_json("launch", launch_problem(task, outcome, ranks)));
  const bool ok = std::ranges::all_of(checks, [](const Json& check) { return check["ok"] == true; });
  return {{"schema", 1},
          {"ok", ok},
          {"lockstep", kVersion},
          {"launcher", name_of(task.launcher)},
          {"ranks", ranks},
          {"checks", checks},
          {"output", without_events(outcome.output)}};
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
