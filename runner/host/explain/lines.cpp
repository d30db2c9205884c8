#include "explain/lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <system_error>

#include "cases/patch_precision.h"
#include "core/format.h"
#include "core/printable.h"
#include "core/tap_key.h"
#include "os/file_io.h"
#include "os/installation.h"
#include "os/process.h"
#include "results/hang.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep::explain {
namespace {

namespace fs = std::filesystem;

// Returns the relative difference up to which two values are equal: above the rounding errors of the taps
// that passed, and below the error of the one that diverged.
double tolerance_of(const ComparedRun& normal, const TapRow& diverged) {
  constexpr double kMaxTolerance = 0.04;
  if (normal.test_case.patches.at(normal.cell.patch).check.rule == Rule::bitwise) return 0;
  const DType dtype = precisions_of(normal.test_case, normal.cell).coarser();
  double noise = std::max(tolerance_for({}, dtype, dtype).epsilon, 1e-7);
  for (const TapRow& row : std::span(normal.rows.data(), &diverged)) {
    // A gradient of zero is all rounding.
    if (row.state == TapState::pass && row.figures.relative_error < 100 * noise)
      noise = std::max(noise, row.figures.relative_error);
  }
  const double error = diverged.figures.max_difference / diverged.figures.reference.mean_abs;
  if (!(error > 0) || std::isinf(error)) return std::min(64 * noise, kMaxTolerance);
  return std::min({std::clamp(error / 100, 8 * noise, 64 * noise), error / 4, kMaxTolerance});
}

Json passed_taps(const ComparedRun& normal) {
  std::map<std::string, bool> has_passed;
  for (const TapRow& row : normal.rows)
    has_passed.try_emplace(row.tap, true).first->second &= row.state == TapState::pass;
  Json taps = Json::array();
  for (const auto& [tap, passed] : has_passed) {
    if (passed) taps.push_back(tap);
  }
  return taps;
}

// A control must have the same shapes and inputs. On one rank, the model without its patch is always one.
std::optional<Control> control_for(const Case& test_case, const Cell& cell,
                                   const std::vector<Control>& passed) {
  for (const Control& each : passed) {
    Cell same = each.cell;
    same.patch = cell.patch;
    same.preset = cell.preset;
    same.layout.options = cell.layout.options;
    if (same == cell) return each;
  }
  if (cell.layout.ranks() > 1 || cell.patch == test_case.reference.patch) return std::nullopt;
  Cell plain = cell;
  plain.patch = test_case.reference.patch;
  return Control{"patch=" + plain.patch, plain};
}

// The samples of the batch that has `sample`.
Json batch_of(const Case& test_case, const Cell& cell, int64_t sample) {
  const int64_t first = sample / cell.batch * cell.batch;
  Json samples = Json::array({first});
  for (int64_t each = first + 1; each < std::min(first + cell.batch, test_case.samples); ++each)
    samples.push_back(each);
  return samples;
}

Json compare_traces(const Case& test_case, const Json& request, const fs::path& folder,
                    const StopRequest& stop) {
  append_to_file(folder / "request.json", request.dump());
  const PythonSpec& python = test_case.model.python.value();
  Process process({{python_interpreter(python.interpreter), python_package() / "serve.py", "--lines",
                    folder / "request.json", folder / "lines.json"},
                   python.env},
                  folder / "lines.log");
  std::optional<int> code;
  while (!(code = process.exit_code(std::chrono::milliseconds(50)))) {
    if (const std::string why = stop.reason(); !why.empty()) throw StepAborted(why);
  }
  if (*code == 0) return Json::parse(read_file(folder / "lines.json"));
  std::string log = read_file(folder / "lines.log");
  log.erase(log.find_last_not_of('\n') + 1);
  throw StepAborted(fmt::format("comparing the operators ended with code {}: {}", *code,
                                log.substr(log.find_last_of('\n') + 1)));
}

std::string place_of(const Json& line) { return printable_line(file_and_line(line)); }

std::string text_at(const Json& json, const char* key) {
  return printable_line(json.at(key).get<std::string>());
}

}  // namespace

std::string why_no_lines(const Case& test_case, const Cell& cell) {
  if (!test_case.model.python) return "it needs a Python model or a command";
  if (test_case.reference.model && !test_case.reference.model->python)
    return "the reference is a built-in family";
  if (!test_case.patches.at(cell.patch).compile.empty()) return "compiled code has no operators to trace";
  return "";
}

LinesResult find_lines(Rerunner& rerunner, const DerivedCase& derived, const ComparedRun& normal,
                       const std::vector<Control>& passed) {
  const Cell& cell = derived.cell();
  const TapRow& first = *std::ranges::find_if(normal.rows, [](const TapRow& row) {
    return row.state == TapState::diverged && (!is_probe(row.tap) || is_result_part(row.tap));
  });
  std::vector<DerivedCase> cases{derived};
  std::optional<Control> control = control_for(normal.test_case, cell, passed);
  if (control) {
    control->cell.preset = cell.preset;
    cases.emplace_back(derived).set_cell(control->cell);
  }
  const TracedRuns traced =
      rerunner.trace(cases, {{"tap", first.tap},
                             {"samples", batch_of(normal.test_case, cell, first.sample)},
                             {"control", Rerunner::trial_name(1)}});
  // Tracing turns off fused paths and changes the timing, which may be what the error needs.
  const Verdict& verdict = traced.records.front().verdict;
  if (!verdict.first_divergence) {
    return {.problem = fmt::format("with its operators traced, it ends as {}{}", name_of(verdict.status),
                                   verdict.reason.empty() ? "" : " (" + verdict.reason + ")")};
  }
  if (control && traced.records.back().verdict.status != Status::pass) control.reset();

  const fs::path& folder = traced.folder->path();
  Json axes = Json::array();
  for (const auto& [axis, degree] : cell.layout.axes()) {
    if (degree > 1) axes.push_back(Json::array({degree, cell.layout.stride(axis)}));
  }
  const Json request{
      {"reference", trace_folder(folder, Rerunner::trial_name(0), false)},
      {"variant", trace_folder(folder, Rerunner::trial_name(0), true)},
      {"control", control ? Json(trace_folder(folder, Rerunner::trial_name(1), true)) : Json()},
      {"tap", first.tap},
      {"sample", first.sample},
      // A missing gradient is compared as zeros.
      {"is_missing", !first.variant_shape || first.figures.variant.mean_abs == 0},
      {"wrong_ranks", verdict.first_divergence->ranks},
      {"passed", passed_taps(normal)},
      {"tolerance", tolerance_of(normal, first)},
      {"axes", axes}};
  try {
    Json found = compare_traces(normal.test_case, request, folder, rerunner.stop_request());
    if (found.contains("problem")) return {.problem = found.at("problem")};
    LinesResult result{found.at("lines"), std::move(found), "", cell.layout.ranks() > 1};
    result.operators.erase("lines");
    result.operators.update({{"tap", first.tap}, {"control", control ? Json(control->id) : Json()}});
    return result;
  } catch (const std::system_error& error) {
    throw StepAborted(error.what());
  }
}

std::string lines_text(const LinesResult& found) {
  Table table;
  for (const Json& line : found.lines) {
    table.add_row({place_of(line), text_at(line, "state"), text_at(line, "code")});
    if (const std::string note = text_at(line, "note"); !note.empty()) table.add_row({"", "", "^ " + note});
  }
  std::string text = table.render("  ");
  const Json& operators = found.operators;
  if (found.has_several_ranks && !operators.at("rank").is_null())
    text += fmt::format("  These are the lines of rank {}.\n", operators.at("rank").get<int>());
  if (const int64_t more = operators.at("more_suspects"); more > 0)
    text += fmt::format("  Not shown: {} with less evidence.\n", counted(more, "suspect line"));
  if (const Json& value = operators.at("never_produced"); !value.is_null()) {
    text += fmt::format("  The reference's first value that the variant never produces: {} at {}\n",
                        text_at(value, "operator"), place_of(value));
  }
  const Json& attention = operators.at("attention");
  const auto has_note = [&](const Json& line) { return line.at("note") == attention.at("note"); };
  if (!attention.is_null() && std::ranges::none_of(found.lines, has_note))
    text += fmt::format("  In the attention at {}, {}.\n", place_of(attention), text_at(attention, "note"));
  if (!operators.at("control").is_null())
    text += fmt::format("  The control, which passes: {}\n", text_at(operators, "control"));
  return text;
}

}  // namespace lockstep::explain
