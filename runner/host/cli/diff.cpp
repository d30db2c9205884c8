#include <fmt/format.h>

#include <algorithm>

#include "cases/tap_name.h"
#include "cli/subcommand.h"
#include "core/error.h"
#include "core/glob.h"
#include "history/diff.h"
#include "os/document.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

struct DiffFlags {
  std::string a;
  std::string b;
  std::string rule;
  std::string oracle;
  std::vector<std::string> only;
  std::optional<int> sample;
  DiffOptions terms;
  bool json = false;
};

bool names_a_run(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw InputError({path.string()}, "no such file or run");
  return std::filesystem::is_directory(path, ignored) || path.filename() == RunPaths{}.record();
}

Rule rule_of(const DiffFlags& options, bool are_runs) {
  const Check& check = options.terms.check;
  const auto refuse_if = [](bool is_wrong, const char* message) {
    if (is_wrong) throw InputError({}, message);
  };
  Rule rule = options.rule == "bitwise" ? Rule::bitwise : Rule::allclose;
  if (options.rule == "calibrated" || (options.rule.empty() && !options.oracle.empty()))
    rule = Rule::calibrated;
  refuse_if(rule != Rule::allclose && (check.rtol || check.atol),
            "--rtol and --atol belong to --rule allclose");
  refuse_if(rule != Rule::calibrated && (check.factor || !options.oracle.empty()),
            "--factor and --oracle belong to --rule calibrated");
  refuse_if(check.rtol.value_or(0) < 0 || check.atol.value_or(0) < 0,
            "--rtol and --atol must not be negative");
  refuse_if(check.factor.value_or(1) <= 0, "--factor must be above 0");
  refuse_if(are_runs && !options.oracle.empty(), "runs have their own oracles, so leave out --oracle");
  refuse_if(!are_runs && !options.only.empty(),
            "--only chooses among the files of runs; --taps chooses tensors");
  refuse_if(rule == Rule::calibrated && !are_runs && options.oracle.empty(),
            "--rule calibrated needs --oracle, the same tensors computed in wider arithmetic");
  return rule;
}

std::vector<FileDiff> compare_paths(const DiffFlags& options, bool are_runs) {
  if (!are_runs) {
    const auto oracle =
        options.oracle.empty() ? std::nullopt : std::optional<std::filesystem::path>(options.oracle);
    return {diff_files(options.a, options.b, oracle, options.terms)};
  }
  const SavedRun a = load_run(options.a);
  const SavedRun b = load_run(options.b);
  std::vector<FileDiff> files = diff_runs(a, b, options.only, options.terms);
  // Shards that do not say what the missing one owes.
  for (const SavedRun* each : {&a, &b}) {
    if (options.only.empty() && !each->record.stopped.empty())
      files.push_back(
          {.id = each->folder.string(), .problem = "it is not complete: " + each->record.stopped});
  }
  for (const std::string& glob : options.only) {
    if (std::ranges::none_of(files, [&](const FileDiff& file) { return glob_matches(glob, file.id); }))
      throw InputError({}, fmt::format("--only '{}' matches nothing in either run", glob));
  }
  return files;
}

// A misspelt glob would leave its tensors uncompared without a word.
void check_taps_match(const std::vector<FileDiff>& files, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    const auto may_have_it = [&](const FileDiff& file) {
      return !file.problem.empty() || std::ranges::any_of(file.tensors, [&](const TensorDiff& each) {
        return glob_names_tap(glob, each.key.name);
      });
    };
    if (std::ranges::none_of(files, may_have_it))
      throw InputError({}, fmt::format("--taps '{}' matches no tensor", glob));
  }
}

int diff(DiffFlags options) {
  const bool are_runs = names_a_run(options.a);
  if (are_runs != names_a_run(options.b))
    throw InputError({}, "a run can be compared only with a run; name one of its activation files instead");
  options.terms.check.rule = rule_of(options, are_runs);
  options.terms.sample = options.sample;
  const std::vector<FileDiff> files = compare_paths(options, are_runs);
  check_taps_match(files, options.terms.taps);
  const Rule rule = options.terms.check.rule;
  const Style style = Style::of(stdout);
  fmt::print("{}", options.json ? json_text(to_json(files, rule), 2) + "\n"
                                : style.safe(to_text(files, rule, style)));
  return exit_code_for(files);
}

}  // namespace

Subcommand diff_subcommand() {
  const auto options = std::make_shared<DiffFlags>();
  Check& check = options->terms.check;
  return {
      .name = "diff",
      .summary = "Compare two runs, or two activation, safetensors or .npz files",
      .footer =
          "Example:\n  lockstep diff results/monday results/tuesday --rule bitwise\n\n"
          "Exits 0 if all agreed, 1 if a tensor differs, 2 on bad input, 3 if something was not compared.",
      .arguments =
          {
              argument::text("a", "A", options->a, "The run or the file that stands as the reference"),
              argument::text("b", "B", options->b, "The run or the file to compare with it"),
              argument::choice("--rule", {"allclose", "bitwise", "calibrated"}, options->rule,
                               "How near is near enough (default: allclose, or calibrated with --oracle)"),
              argument::number("--rtol", "X", check.rtol, "For allclose (default: by dtype, as in PyTorch)"),
              argument::number("--atol", "X", check.atol, "For allclose (default: 1e-5)"),
              argument::number("--factor", "X", check.factor, "For calibrated: the limit of the noise ratio"),
              argument::text("--oracle", "FILE", options->oracle, "For calibrated: A in wider arithmetic"),
              argument::repeated("--taps", "GLOB", options->terms.taps, "Keep the tensors that match"),
              argument::repeated("--ignore", "GLOB", check.ignore, "Leave out the tensors that match"),
              argument::repeated("--only", "GLOB", options->only, "Of runs, keep the ids that match"),
              argument::integer("--sample", "I", options->sample, 0, "Compare this sample alone"),
              argument::flag("--json", options->json, "Print JSON instead of a table"),
          },
      .run = [options](const std::string&) { return diff(*options); }};
}

}  // namespace lockstep
