#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/format.h"
#include "core/printable.h"
#include "core/tap_key.h"
#include "explain/explanation.h"
#include "explain/hang_table.h"
#include "results/loop_text.h"
#include "results/status_text.h"
#include "terminal/table.h"

namespace lockstep::explain {
namespace {

// Describes a probe in words. Returns "" for an ordinary tap.
std::string probe_description(std::string_view tap) {
  const std::string part = TapKey::parse(tap).probe;
  if (part.empty()) return "";
  if (part == "in") return "the module's first argument";
  if (part == "attended") return "the attention's result, before its output projection";
  return fmt::format("the attention's input {}", part);
}

std::string nothing_to_explain(const Verdict& verdict) {
  const std::string why = verdict.reason.empty() ? "" : " (" + verdict.reason + ")";
  if (verdict.status == Status::pass || verdict.status == Status::xpass)
    return fmt::format("It agreed with its reference{}, so there is nothing to explain.\n", why);
  if (verdict.status == Status::skipped)
    return fmt::format("It was skipped{}, so there is nothing to explain.\n", why);
  return fmt::format("It ended as {}{}, with no divergence to explain.\n", name_of(verdict.status), why);
}

std::string where_text(const std::vector<AxisErrors>& axes) {
  Table table;
  for (const AxisErrors& axis : axes)
    table.add_row(
        {axis.label, fmt::format("{} of {}", short_range_list(axis.wrong), axis.size), axis.remark});
  return table.render("  ");
}

std::string patterns_text(const std::vector<Pattern>& patterns, std::string_view indent) {
  std::string text;
  for (const auto& [name, evidence, unexplained] : patterns) {
    text += fmt::format("{}{}: {}", indent, name, evidence);
    text += unexplained ? fmt::format(" (unexplained: {:.1g} of the error)\n", *unexplained) : "\n";
  }
  return patterns.empty() ? fmt::format("{}no known pattern\n", indent) : text;
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kMaxNamed = 4;
  const auto shown = std::span(names).first(std::min(names.size(), kMaxNamed));
  return fmt::format("{}{}", fmt::join(shown, ", "), names.size() > shown.size() ? ", ..." : "");
}

std::string replay_text(const ReplayResult& replay) {
  std::string text =
      replay.faulty_modules.empty()
          ? "  No module diverges on the reference's inputs: the error builds up over several.\n"
          : "  On the reference's inputs, these still diverge, so error starts in each or in untapped code "
            "that feeds it:\n";
  // By caveat.
  std::map<std::string, std::vector<std::string>> undecided;
  for (const auto& [taps, worst, patterns, caveat, alignment_doubt] : replay.faulty_modules) {
    if (!caveat.empty()) {
      std::ranges::copy(taps, std::back_inserter(undecided[caveat]));
      continue;
    }
    text += "    " + taps.front();
    if (taps.size() > 1) {
      const bool has_calls =
          std::ranges::any_of(taps, [](const auto& tap) { return TapKey::parse(tap).call > 1; });
      text += fmt::format(", and the same in {}",
                          counted(std::ssize(taps) - 1, has_calls ? "later call" : "later block"));
    }
    if (std::isfinite(worst.figures.relative_error))
      text += fmt::format("; relative error {:.2g}", worst.figures.relative_error);
    text +=
        "\n" + (alignment_doubt.empty() ? patterns_text(patterns, "      ")
                                        : fmt::format("      no pattern was sought: {}\n", alignment_doubt));
  }
  for (const auto& [caveat, taps] : undecided) {
    text += fmt::format("  Undecided: {} ({}), as {}.\n", counted(std::ssize(taps), "tap"), first_few(taps),
                        caveat);
  }
  text += fmt::format("  Only inherited the error: {}.\n", counted(std::ssize(replay.inherited), "tap"));
  if (!replay.unreplaced.empty())
    text += fmt::format("  Could not be replaced: {} ({}).\n", counted(std::ssize(replay.unreplaced), "tap"),
                        first_few(replay.unreplaced));
  return text;
}

std::string state_text(const std::vector<std::string>& changed) {
  if (changed.empty())
    return "  An earlier request matters, but it changes no buffer or attribute that the model can reach.\n";
  std::string text = "  An earlier request matters. It changes these buffers and attributes:\n";
  for (const std::string& name : changed) text += fmt::format("    {}\n", printable_line(name));
  return text;
}

std::string bisection_text(const BisectResult& bisection) {
  if (const auto& first = bisection.persists) {
    return fmt::format(
        "  With all {} split linears dense it still diverges, at {}, so their split is not the only cause.\n",
        bisection.candidates, first->label());
  }
  std::string text =
      fmt::format("  It passes with {} of the {} split linears dense, and needs each of them:\n  dense:\n",
                  bisection.linears.size(), bisection.candidates);
  for (const std::string& glob : bisection.globs) text += fmt::format("    - {}\n", yaml_string(glob));
  return text;
}

std::string controls_text(const ShrinkResult& shrunk) {
  if (shrunk.controls.empty())
    return "  No passing combination of the run could serve as a control, so this case may diverge for "
           "another reason.\n";
  std::string text = "  These controls passed in the run, and also pass with the same changes:\n";
  for (const std::string& id : shrunk.controls) text += fmt::format("    {}\n", printable_line(id));
  if (shrunk.rejected_by_controls > 0)
    text += fmt::format("  Rejected, because a control did not pass: {}.\n",
                        counted(shrunk.rejected_by_controls, "smaller case"));
  return text;
}

std::string shrink_text(const ShrinkResult& shrunk, const std::optional<std::filesystem::path>& file) {
  const auto shown = [](const Json& value) {
    if (value.is_null()) return std::string("default");
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  Table table;
  for (const auto& change : shrunk.changes.items())
    table.add_row({change.key(), shown(change.value().at("from")), "->", shown(change.value().at("to"))});
  std::string text = shrunk.changes.empty() ? "  No smaller case was found.\n" : table.render("  ");
  if (!shrunk.changes.empty() || !shrunk.controls.empty()) text += controls_text(shrunk);
  if (!file) return text + fmt::format("  This case diverges at {}:\n\n{}", shrunk.tap, shrunk.text);
  return text + fmt::format("  It diverges at {}:\n  {}\n", shrunk.tap,
                            shell_command({"lockstep", "run", file->string()}));
}

}  // namespace

std::string to_text(const Explanation& explanation, Style style) {
  const Verdict& verdict = explanation.combination.verdict;
  std::string text = style.bold(printable_line(explanation.combination.id)) + "\n";
  if (const Json& hang = explanation.combination.hang; !hang.is_null() && !verdict.first_divergence) {
    return text +
           fmt::format("{}: {}\n", status_text(style, verdict.status, name_of(verdict.status)),
                       printable_line(verdict.reason)) +
           hang_table(hang);
  }
  if (!verdict.first_divergence) return text + printable(nothing_to_explain(verdict));

  text +=
      fmt::format("{}: first at {}, kind {}\n", status_text(style, verdict.status, name_of(verdict.status)),
                  printable_line(verdict.first_divergence->label()), printable_line(verdict.kind));
  if (explanation.uses_twin) text += "The steps below use its float32 twin, which has less rounding noise.\n";
  if (explanation.tap != verdict.first_divergence->tap) {
    const std::string description = probe_description(explanation.tap);
    text += fmt::format("It starts earlier, at {}{}\n", printable_line(explanation.tap),
                        description.empty() ? "" : ": " + description);
  }

  Table figures;
  for (const auto& [label, line] : approximation_lines(explanation.combination))
    figures.add_row({label, printable_line(line)});
  text += figures.render("  ");
  if (verdict.first_divergence->is_from_state)
    text += fmt::format("\n{}\n{}", style.bold("state"), state_text(verdict.first_divergence->changed_state));

  std::map<std::string, std::string> bodies;
  if (explanation.lines) bodies["lines"] = lines_text(*explanation.lines);
  if (explanation.where) bodies["where"] = where_text(explanation.where->axes);
  if (explanation.patterns) bodies["pattern"] = patterns_text(*explanation.patterns, "  ");
  if (explanation.replay) bodies["replay"] = replay_text(*explanation.replay);
  if (explanation.bisection) bodies["bisect"] = bisection_text(*explanation.bisection);
  if (explanation.shrunk) bodies["shrink"] = shrink_text(*explanation.shrunk, explanation.case_file);
  for (const auto& [step, why] : explanation.not_applicable)
    bodies[step] += fmt::format("  Does not apply: {}.\n", why);
  for (const auto& [step, why] : explanation.failed)
    bodies[step] += fmt::format("  Not finished: {}.\n", why);
  if (bodies.contains("rerun"))
    text += fmt::format("\n{}\n{}", style.bold("rerun"), printable(bodies["rerun"]));
  for (const std::string step : kSteps) {
    if (!bodies.contains(step)) continue;
    const bool has_shape = step == "where" && explanation.where && explanation.shape;
    text += fmt::format("\n{}{}\n{}", style.bold(step),
                        has_shape ? " in " + to_string(*explanation.shape) : "", printable(bodies[step]));
  }
  return text;
}

}  // namespace lockstep::explain
