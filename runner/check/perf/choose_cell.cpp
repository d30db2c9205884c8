#include "perf/choose_cell.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/built_in_patches.h"
#include "cases/load.h"
#include "cases/matrix.h"
#include "core/glob.h"
#include "plan/check_case.h"

namespace lockstep {
namespace {

// Adds the chosen patches to the matrix. Its own patches stay, because its selectors may name them.
Case load_with_patches(const CellChoice& choice) {
  Case as_written = load_case(choice.file, choice.overrides);
  std::vector<std::string> patches = as_written.matrix.patches;
  for (const std::string& name : {choice.patch, choice.baseline}) {
    if (!name.empty() && !as_written.patches.contains(name) && std::ranges::count(patches, name) == 0)
      patches.push_back(name);
  }
  std::vector<std::string> overrides = choice.overrides;
  overrides.push_back("matrix.patch=" + Json(patches).dump(-1, ' ', false, Json::error_handler_t::replace));
  try {
    Case loaded =
        patches == as_written.matrix.patches ? std::move(as_written) : load_case(choice.file, overrides);
    if (loaded.model.is_script())
      throw InputError(loaded.model.where,
                       "only `lockstep run` takes a 'command'; to time a model, give its class as 'python'");
    check_case(loaded);
    return loaded;
  } catch (const InputError& error) {
    // Do not point at the --set above, which the user did not write.
    std::vector<Diagnostic> diagnostics = error.diagnostics();
    for (Diagnostic& diagnostic : diagnostics) {
      if (diagnostic.where.line_text == overrides.back()) diagnostic.where = {};
    }
    throw InputError(diagnostics);
  }
}

std::string why_not_applicable(const ChosenCell& chosen, const Cell& cell, bool has_layout) {
  if (cell.layout.degree("dp") > cell.batch)
    return fmt::format("dp={} is above the batch of {}", cell.layout.degree("dp"), cell.batch);
  for (const std::string& patch : {cell.patch, chosen.baseline}) {
    if (const LayoutAxis* axis = missing_axis(chosen.test_case.patches.at(patch), cell.layout)) {
      return fmt::format(
          "patch {} needs a layout with {}{}", patch, axis->name,
          has_layout ? "" : ", and the gate replays modules on one rank; check it with `lockstep run`");
    }
  }
  const std::string_view missing = missing_for_faults(chosen.test_case, cell);
  return missing.empty() ? "" : fmt::format("patch {} needs {}", cell.patch, missing);
}

// The matrix's distinct cells with `patch` applied. Those that the matrix lists with that patch come first.
std::vector<Cell> cells_for(const Case& test_case, const std::string& patch, bool has_layout) {
  std::vector<Cell> cells = cells_of(test_case.matrix);
  std::ranges::stable_partition(cells, [&](const Cell& cell) { return cell.patch == patch; });
  std::set<std::string> seen;
  std::vector<Cell> distinct;
  for (Cell& cell : cells) {
    cell.patch = patch;
    if (!has_layout) cell.layout = {};
    if (seen.insert(combination_id(test_case.name, cell)).second) distinct.push_back(std::move(cell));
  }
  return distinct;
}

void keep_matching_cells(std::vector<Cell>& cells, const std::string& case_name,
                         const std::vector<std::string>& globs) {
  if (globs.empty()) return;
  const auto matches = [&](const std::string& glob, Cell cell) {
    const std::string patched = combination_id(case_name, cell);
    cell.patch = kNoPatch;
    return glob_matches(glob, patched) || glob_matches(glob, combination_id(case_name, cell));
  };
  for (const std::string& glob : globs) {
    if (std::ranges::any_of(cells, [&](const Cell& cell) { return matches(glob, cell); })) continue;
    throw InputError({}, fmt::format("--only '{}' matches no combination; an id looks like {}", glob,
                                     combination_id(case_name, cells.front())));
  }
  std::erase_if(cells, [&](const Cell& cell) {
    return std::ranges::none_of(globs, [&](const std::string& glob) { return matches(glob, cell); });
  });
}

}  // namespace

ChosenCell choose_cell(const CellChoice& choice) {
  ChosenCell chosen{load_with_patches(choice)};
  const Case& test_case = chosen.test_case;
  // If the reference is another model, its patch does not apply to this one.
  const std::string plain = test_case.reference.model ? kNoPatch : test_case.reference.patch;
  chosen.baseline = choice.baseline.empty() ? plain : choice.baseline;
  if (choice.patch == chosen.baseline) {
    throw InputError(
        {}, fmt::format("--patch {} is the baseline too, so there is nothing to compare; see --baseline",
                        choice.patch));
  }
  std::vector<Cell> cells =
      cells_for(test_case, choice.patch.empty() ? chosen.baseline : choice.patch, choice.has_layout);
  keep_matching_cells(cells, test_case.name, choice.only);
  const std::string why = why_not_applicable(chosen, cells.front(), choice.has_layout);
  std::erase_if(
      cells, [&](const Cell& cell) { return !why_not_applicable(chosen, cell, choice.has_layout).empty(); });
  if (cells.empty()) throw InputError({}, why);
  chosen.cell = cells.front();
  chosen.among = cells.size();
  return chosen;
}

}  // namespace lockstep
