#include "cli/case_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "cases/load.h"
#include "cases/source.h"
#include "launch/launcher.h"
#include "plan/check_case.h"
#include "plan/selected_cases.h"
#include "stress/stress.h"

namespace lockstep {
namespace {

// True if an --only glob names stress variations and could match those of the case called `name`.
bool may_select_variations(const std::string& glob, const std::string& name) {
  const std::string fixed = glob.substr(0, glob.find('*'));
  const std::string start = name + "/";
  return glob.find("stress") != std::string::npos && (fixed.starts_with(start) || start.starts_with(fixed));
}

// A file's syntax errors or, if it has none, its model errors.
std::vector<Diagnostic> case_file_errors(const CaseFile& file) {
  return file.test_case && file.errors.empty() ? find_model_errors(*file.test_case) : file.errors;
}

// Adds the variations that --stress or --only asks for to each valid case. Returns each case's summary of
// them, by case name. Throws InputError if --stress finds nothing to vary in any case.
std::map<std::string, std::string> add_stress_variations(std::vector<CaseFile>& files,
                                                         const CaseOptions& options,
                                                         const std::set<std::string>& wanted) {
  std::map<std::string, std::string> summaries;
  std::string all_summaries;
  bool has_variations_or_errors = false;
  for (CaseFile& file : files) {
    if (!file.test_case) {
      has_variations_or_errors = true;
      continue;
    }
    Case& test_case = *file.test_case;
    if (!options.tags.empty() &&
        std::ranges::find_first_of(test_case.tags, options.tags) == test_case.tags.end())
      continue;
    if (std::vector<Diagnostic> errors = case_file_errors(file); !errors.empty()) {
      has_variations_or_errors = true;
      // The case gets no variations, so a glob for them would leave it out silently. A file without a case is
      // always reported.
      const auto selects_it = [&](const std::string& glob) {
        return may_select_variations(glob, test_case.name);
      };
      if (std::ranges::any_of(options.only, selects_it)) file = {.errors = std::move(errors)};
      continue;
    }
    StressedCase stressed = stress_case(test_case, wanted);
    has_variations_or_errors |= stressed.variations > 0;
    all_summaries += summaries[test_case.name] = stressed.summary;
    test_case = std::move(stressed.test_case);
  }
  if (options.stress && !has_variations_or_errors && !all_summaries.empty()) {
    all_summaries.pop_back();
    throw InputError({}, "--stress found nothing to vary\n" + all_summaries);
  }
  return summaries;
}

// Plans the cases, and checks the selected ones against their models. A case that is not selected may lack
// its environment variables and data files. Its syntax errors are still reported, because one of them, such
// as a misspelled `tags`, may be the reason that it was not selected.
Plan plan_and_check(const std::vector<CaseFile>& files, const Selection& selection) {
  std::vector<Case> cases;
  for (const CaseFile& file : files) {
    if (file.test_case) cases.push_back(*file.test_case);
  }
  const bool all_loaded = cases.size() == files.size();
  Plan plan;
  try {
    plan = make_plan(std::move(cases), selection);
  } catch (const InputError&) {
    // A tag or glob that matches nothing may be meant for a file that failed to load.
    if (all_loaded) throw;
  }
  std::set<std::string> selected;
  for (const Case* test_case : selected_cases(plan)) selected.insert(test_case->name);

  Diagnostics errors;
  for (const CaseFile& file : files) {
    if (!file.test_case || selected.contains(file.test_case->name)) errors.add(case_file_errors(file));
  }
  errors.throw_if_any();
  return plan;
}

// A command line is too short for the ids of a large sweep.
void add_globs_from(const std::string& file, std::vector<std::string>& globs) {
  const size_t before = globs.size();
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) globs.push_back(line);
  }
  if (!lines.eof()) throw BadValue(fmt::format("cannot read '{}'", file));
  // No globs would select everything.
  if (globs.size() == before) throw BadValue(fmt::format("found no id in '{}'", file));
}

}  // namespace

std::vector<Argument> case_arguments(CaseOptions& options) {
  return {
      argument::many("cases", "PATH", options.paths, "Case files, folders of them, or - for standard input"),
      argument::repeated("--only", "GLOB", options.only, "Select the combinations whose id matches GLOB"),
      {"--only-from", "FILE", "The same as --only for each line of FILE", Argument::Count::one,
       [&options](const std::string& file) { add_globs_from(file, options.only); }},
      argument::repeated("--tag", "TAG", options.tags, "Select the cases that have this tag"),
      argument::repeated("--set", "KEY=YAML", options.overrides, "Override a key of every case"),
      argument::integer("--stress", "N", options.stress, 1,
                        "Add N variations of sizes and lengths, a NaN fill, and scaled inputs and weights"),
      argument::text("--shard", "I/N", options.shard, "Select shard I of N, counting from 0"),
      argument::integer("--ranks", "N", options.ranks, 1,
                        "Ranks to use (default: the allocation, or else the widest layout)"),
      argument::flag("--skip-wide", options.skip_wide,
                     "Skip the layouts that need more ranks than there are"),
  };
}

std::optional<Selection::Shard> parse_shard(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const size_t slash = text.find('/');
  const auto index = parse_exactly<int>(text.substr(0, slash));
  const auto count = slash == std::string::npos ? std::nullopt : parse_exactly<int>(text.substr(slash + 1));
  if (index && count && *index >= 0 && *index < *count) return Selection::Shard{*index, *count};
  throw InputError({}, fmt::format("--shard takes I/N with I from 0 to N-1, such as 0/4, not '{}'", text));
}

std::optional<int> available_ranks(const CaseOptions& options) {
  if (options.ranks) return options.ranks;
  const Environment environment = current_environment();
  if (const auto outer = outer_launch(environment)) return outer->size;
  return allocated_ranks(environment);
}

Plan load_plan(const CaseOptions& options) {
  if (options.paths.size() > 1 && std::ranges::count(options.paths, kStandardInput) > 0)
    throw InputError({}, "a case from standard input must be the only one");
  const Selection selection{options.only, options.tags, parse_shard(options.shard),
                            options.skip_wide ? available_ranks(options) : std::nullopt};
  const std::set<std::string> variations = wanted_variations(options.stress.value_or(0), options.only);
  std::vector<CaseFile> files =
      read_case_files({options.paths.begin(), options.paths.end()}, options.overrides);
  std::map<std::string, std::string> summaries;
  if (!variations.empty()) summaries = add_stress_variations(files, options, variations);
  Plan plan = plan_and_check(files, selection);
  for (const Case* test_case : selected_cases(plan)) fmt::print(stderr, "{}", summaries[test_case->name]);
  return plan;
}

}  // namespace lockstep
