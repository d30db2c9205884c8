// Writes a report as JUnit XML.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "report/reports.h"
#include "report/summary.h"
#include "report/xml_escape.h"
#include "results/loop_text.h"

namespace lockstep {
namespace {

constexpr std::string_view kFailure = "failure";
constexpr std::string_view kError = "error";
constexpr std::string_view kSkipped = "skipped";

struct JunitCase {
  std::string name;
  double seconds = 0;
  // The name of the XML element for the outcome, or "" for a pass.
  std::string_view outcome;
  std::string type;
  std::string message;
  std::string details;
};

struct JunitSuite {
  std::string name;
  std::vector<JunitCase> cases;
};

struct JunitTotals {
  size_t tests = 0;
  std::map<std::string_view, size_t> outcomes;
  double seconds = 0;

  void add(const JunitCase& each) {
    ++tests;
    ++outcomes[each.outcome];
    seconds += each.seconds;
  }
  std::string attributes() {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" time="{:.3f}")", tests, outcomes[kFailure],
                       outcomes[kError], seconds);
  }
};

// Follows the exit codes: 1 is a failure, and 3 an error. As in pytest, an expected divergence is skipped.
std::string_view junit_outcome(Status status) {
  if (status == Status::pass) return "";
  if (status < Status::diverged) return kSkipped;
  return status < Status::error ? kFailure : kError;
}

// GitLab shows this text instead of the message, so it repeats the reason.
std::string junit_details(const CombinationRecord& each) {
  const Verdict& verdict = each.verdict;
  std::string text = verdict.reason.empty() ? "" : verdict.reason + "\n";
  if (const auto& first = verdict.first_divergence) {
    text += fmt::format("first divergence: {}\nkind: {}\n", divergence_place(*first),
                        divergence_kind_text(verdict));
  }
  for (const auto& [label, line] : approximation_lines(each)) text += fmt::format("{}: {}\n", label, line);
  if (verdict.status == Status::pass && !each.approximation) text += "basis: " + basis_text({{&each}}) + "\n";
  if (const std::string taps = uncompared_taps(verdict); !taps.empty())
    text += "not compared: " + taps + "\n";
  if (verdict.status != Status::pass && verdict.status != Status::skipped)
    text += "rerun: " + each.rerun + "\n";
  return text;
}

// Maps an id to the lines that say what changed since the baseline.
std::map<std::string, std::string> junit_changes(const Changes& changes) {
  std::map<std::string, std::string> lines;
  for (const auto* list :
       {&changes.newly_failing, &changes.still_failing, &changes.fixed, &changes.untested, &changes.other}) {
    for (const Change& each : *list) {
      if (each.before && each.before != each.now) lines[each.id] += "baseline: " + describe(each) + "\n";
    }
  }
  for (const ErrorIncrease& each : changes.worse) lines[each.id] += "baseline: " + describe(each) + "\n";
  return lines;
}

std::vector<JunitSuite> run_suites(const ReportSummary& summary) {
  std::map<std::string, std::string> changes = junit_changes(summary.changes.value_or(Changes()));
  std::vector<JunitSuite> suites;
  std::map<std::string_view, size_t> indices;
  for (const CombinationRecord& each : summary.run.record.combinations) {
    const auto [entry, is_new] = indices.try_emplace(each.case_name, suites.size());
    if (is_new) suites.push_back({each.case_name});
    const Verdict& verdict = each.verdict;
    suites[entry->second].cases.push_back({each.id, each.seconds.value_or(0), junit_outcome(verdict.status),
                                           std::string(name_of(verdict.status)), verdict.reason,
                                           junit_details(each) + changes[each.id]});
  }
  // Without this, an incomplete run could show as passing.
  if (!summary.problems.empty()) {
    const std::string text = fmt::format("{}", fmt::join(summary.problems, "\n"));
    suites.push_back({"lockstep", {{"the run as a whole", 0, kError, "incomplete", text, text}}});
  }
  return suites;
}

JunitCase gate_case(const std::string& name, const Json& judged, const std::string& summary) {
  const std::string status = string_member(judged, "status");
  const std::string reasons = joined_reasons(judged);
  const std::string_view outcome = status == "fail" ? kFailure : kError;
  return {name,   0,       status == "pass" ? "" : outcome,
          status, reasons, reasons + (reasons.empty() || summary.empty() ? "" : "\n") + summary};
}

JunitSuite gate_suite(const Json& gate) {
  JunitSuite suite{"gate " + gate_name(gate)};
  for (const Json& module : json_member(gate, "modules"))
    suite.cases.push_back(
        gate_case(string_member(module, "name"), module, gate_module_summary(gate, module)));
  // A gate can fail although all its modules passed, for example if the patch changed none of them.
  const auto passed = [](const JunitCase& each) { return each.outcome.empty(); };
  if (string_member(gate, "status") != "pass" && std::ranges::all_of(suite.cases, passed))
    suite.cases.push_back(gate_case("the gate as a whole", gate, ""));
  return suite;
}

std::string case_xml(const std::string& suite, const JunitCase& each) {
  const std::string start = fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.3f}")",
                                        xml_attribute(suite), xml_attribute(each.name), each.seconds);
  if (each.outcome.empty() && each.details.empty()) return start + "/>\n";
  const std::string inner =
      each.outcome.empty()
          ? fmt::format("<system-out>{}</system-out>", xml_text(each.details))
          : fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", each.outcome, xml_attribute(each.type),
                        xml_attribute(each.message), xml_text(each.details));
  return fmt::format("{}>\n      {}\n    </testcase>\n", start, inner);
}

}  // namespace

std::string junit_xml(const Report& report) {
  const ReportSummary summary = summarize_report(report);
  std::vector<JunitSuite> suites = run_suites(summary);
  for (const Json& each : report.measurements) {
    if (!is_gate(each)) continue;
    for (const Json& gate : gates_in(each)) suites.push_back(gate_suite(gate));
  }

  JunitTotals all;
  std::string body;
  for (const JunitSuite& suite : suites) {
    JunitTotals suite_totals;
    std::string cases;
    for (const JunitCase& each : suite.cases) {
      all.add(each);
      suite_totals.add(each);
      cases += case_xml(suite.name, each);
    }
    // Jenkins' schema allows `skipped` here, but not on <testsuites>.
    body += fmt::format("  <testsuite name=\"{}\" {} skipped=\"{}\">\n{}  </testsuite>\n",
                        xml_attribute(suite.name), suite_totals.attributes(), suite_totals.outcomes[kSkipped],
                        cases);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"lockstep\" {}>\n{}</testsuites>\n",
      all.attributes(), body);
}

}  // namespace lockstep
