#pragma once

// The entry point of `lockstep explain`: runs the requested steps on one diverged combination and formats the
// results.

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "explain/bisect.h"
#include "explain/lines.h"
#include "explain/module_replay.h"
#include "explain/shrink.h"
#include "explain/where.h"
#include "terminal/style.h"

namespace lockstep::explain {

// In display order.
inline constexpr std::array<const char*, 6> kSteps{"lines", "where", "pattern", "replay", "bisect", "shrink"};

struct ExplainRequest {
  std::filesystem::path run_folder;
  CombinationRecord combination;
  // The resolved case in the run folder.
  std::filesystem::path case_file;
  std::set<std::string> steps;
  // Also tap the modules inside the blocks, for a case with `taps: blocks`.
  bool all_taps = false;
  // Use only the stored tensors. This allows `where` and `pattern`, without probes.
  bool stored_only = false;
  // Called with a progress message before each step that launches ranks.
  std::function<void(const std::string&)> on_step = [](const std::string&) {};
  // All of the run's combinations, from which `lines` and `shrink` take their controls.
  std::span<const CombinationRecord> run_combinations;
};

// Each requested step has a result, or an entry in `not_applicable` or `failed`. The exception is a failure
// of the initial rerun, which all steps need: it appears once, as failed["rerun"].
struct Explanation {
  CombinationRecord combination;
  // True if the steps used the float32 twin, where rounding does not hide a logic bug.
  bool uses_twin = false;
  // The first tap or probe that diverges. `where` and `patterns` describe it.
  std::string tap;
  std::optional<Shape> shape;
  std::optional<LinesResult> lines;
  std::optional<ErrorLocation> where;
  std::optional<std::vector<Pattern>> patterns;
  std::optional<ReplayResult> replay;
  std::optional<BisectResult> bisection;
  std::optional<ShrinkResult> shrunk;
  // Where the shrunk case was written.
  std::optional<std::filesystem::path> case_file;
  // These map a step's name to the reason.
  std::map<std::string, std::string> not_applicable;
  std::map<std::string, std::string> failed;
  int launches = 0;
  int combinations = 0;
};

// Reads the run folder without changing it. Throws InputError if it cannot be read.
Explanation explain_combination(const ExplainRequest& request, Rerunner& rerunner);

std::string to_text(const Explanation& explanation, Style style = {});
// Follows schemas/explanation.schema.json.
Json to_json(const Explanation& explanation);

}  // namespace lockstep::explain
