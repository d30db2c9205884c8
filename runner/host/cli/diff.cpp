#include <fmt/format.h>

#include <algorithm>

#include "cases/tap_name.h"
#include "cli/output.h"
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
  DiffOptions options;
  bool json = false;
};

bool is_run_path(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw InputError({path.string()}, "no such file or run");
  return std::filesystem::is_directory(path, ignored) || path.filename() == RunPaths{}.record();
}

Rule rule_of(const DiffFlags& flags, bool are_runs) {
  const Check& check = flags.options.check;
  const auto reject_if = [](bool is_wrong, const char* message) {
    if (is_wrong) throw InputError({}, message);
  };
  Rule rule = flags.rule == "bitwise" ? Rule::bitwise : Rule::allclose;
  if (flags.rule == "calibrated" || (flags.rule.empty() && !flags.oracle.empty())) rule = Rule::calibrated;
  reject_if(rule != Rule::allclose && (check.rtol || check.atol),
            "--rtol and --atol belong to --rule allclose");
  reject_if(rule != Rule::calibrated && (check.factor || !flags.oracle.empty()),
            "--factor and --oracle belong to --rule calibrated");
  reject_if(check.rtol.value_or(0) < 0 || check.atol.value_or(0) < 0,
            "--rtol and --atol must not be negative");
  reject_if(check.factor.value_or(1) <= 0, "--factor must be above 0");
  reject_if(are_runs && !flags.oracle.empty(), "runs have their own oracles, so leave out --oracle");
  reject_if(!are_runs && !flags.only.empty(),
            "--only chooses among the files of runs; --taps chooses tensors");
  reject_if(rule == Rule::calibrated && !are_runs && flags.oracle.empty(),
            "--rule calibrated needs --oracle, the same tensors computed in higher precision");
  return rule;
}

std::vector<FileDiff> compare_paths(const DiffFlags& flags, bool are_runs) {
  if (!are_runs) {
    const auto oracle =
        flags.oracle.empty() ? std::nullopt : std::optional<std::filesystem::path>(flags.oracle);
    return {diff_files(flags.a, flags.b, oracle, flags.options)};
  }
  const SavedRun a = load_run(flags.a);
  const SavedRun b = load_run(flags.b);
  std::vector<FileDiff> files = diff_runs(a, b, flags.only, flags.options);
  // An incomplete run may not list the combinations that it lacks, so report it as a whole.
  for (const SavedRun* each : {&a, &b}) {
    if (flags.only.empty() && !each->record.stopped.empty())
      files.push_back(
          {.id = each->folder.string(), .problem = "it is not complete: " + each->record.stopped});
  }
  for (const std::string& glob : flags.only) {
    if (std::ranges::none_of(files, [&](const FileDiff& file) { return glob_matches(glob, file.id); }))
      throw InputError({}, fmt::format("--only '{}' matches nothing in either run", glob));
  }
  return files;
}

// Without this check, a misspelled glob would silently skip its tensors.
void check_taps_match(const std::vector<FileDiff>& files, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    const auto may_have_it = [&](const FileDiff& file) {
      return !file.problem.empty() || std::ranges::any_of(file.tensors, [&](const TensorDiff& each) {
        return glob_matches_tap(glob, each.key.name);
      });
    };
    if (std::ranges::none_of(files, may_have_it))
      throw InputError({}, fmt::format("--taps '{}' matches no tensor", glob));
  }
}

int diff(DiffFlags flags) {
  const bool are_runs = is_run_path(flags.a);
  if (are_runs != is_run_path(flags.b))
    throw InputError({}, "a run can be compared only with a run; name one of its activation files instead");
  flags.options.check.rule = rule_of(flags, are_runs);
  flags.options.sample = flags.sample;
  const std::vector<FileDiff> files = compare_paths(flags, are_runs);
  check_taps_match(files, flags.options.taps);
  const Rule rule = flags.options.check.rule;
  const Style style = Style::of(stdout);
  print_output(flags.json ? json_text(to_json(files, rule), 2) + "\n"
                          : style.safe(to_text(files, rule, style)));
  return exit_code_for(files);
}

}  // namespace

Subcommand diff_subcommand() {
  const auto flags = std::make_shared<DiffFlags>();
  Check& check = flags->options.check;
  return {
      .name = "diff",
      .summary = "Compare two runs, or two activation, safetensors, PyTorch or NumPy files",
      .footer =
          "Example:\n  lockstep diff results/monday results/tuesday --rule bitwise\n\n"
          "Exits 0 if all agreed, 1 if a tensor differs, 2 on bad input, 3 if something was not compared.",
      .arguments =
          {
              argument::text("a", "A", flags->a, "The reference run or file"),
              argument::text("b", "B", flags->b, "The run or file to compare with A"),
              argument::choice("--rule", {"allclose", "bitwise", "calibrated"}, flags->rule,
                               "The comparison rule (default: allclose, or calibrated with --oracle)"),
              argument::number("--rtol", "X", check.rtol, "For allclose (default: by dtype, as in PyTorch)"),
              argument::number("--atol", "X", check.atol, "For allclose (default: 1e-5)"),
              argument::number("--factor", "X", check.factor, "For calibrated: the limit of the noise ratio"),
              argument::text("--oracle", "FILE", flags->oracle,
                             "For calibrated: A computed in higher precision"),
              argument::repeated("--taps", "GLOB", flags->options.taps,
                                 "Compare only the tensors that match"),
              argument::repeated("--ignore", "GLOB", check.ignore, "Skip the tensors that match"),
              argument::repeated("--only", "GLOB", flags->only, "For runs: compare only the ids that match"),
              argument::integer("--sample", "I", flags->sample, 0, "Compare only this sample"),
              argument::flag("--json", flags->json, "Print JSON instead of a table"),
          },
      .run = [flags](const std::string&) { return diff(*flags); }};
}

}  // namespace lockstep
