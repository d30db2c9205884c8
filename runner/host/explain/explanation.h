#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "explain/bisect.h"
#include "explain/module_replay.h"
#include "explain/shrink.h"
#include "explain/where.h"
#include "terminal/style.h"

namespace lockstep::explain {

// In the order in which they are shown.
inline constexpr std::array<const char*, 5> kSteps{"where", "pattern", "replay", "bisect", "shrink"};

struct Request {
  std::filesystem::path run_folder;
  CombinationRecord combination;
  // Its case, as the run resolved it.
  std::filesystem::path case_file;
  std::set<std::string> steps;
  // Look inside the blocks of a case that taps only those.
  bool all_taps = false;
  // Launch nothing, which leaves `where` and `pattern`, without probes.
  bool stored_only = false;
  // Called as each step that launches ranks begins.
  std::function<void(const std::string&)> on_step = [](const std::string&) {};
};

// A step that was asked for has its result, or an entry in `not_applicable` or `failed`, unless the
// "rerun" that all of them start from has failed.
struct Explanation {
  CombinationRecord combination;
  // Whether all below is about the float32 twin, in which a logic fault is not blurred by rounding.
  bool of_twin = false;
  // The first tap or probe that diverges. `where` and `patterns` are about it.
  std::string tap;
  std::optional<Shape> shape;
  std::optional<std::vector<Extent>> where;
  std::optional<std::vector<Pattern>> patterns;
  std::optional<Replayed> replay;
  std::optional<Bisection> bisection;
  std::optional<Shrinking> shrinking;
  // Where the shrunk case was written.
  std::optional<std::filesystem::path> case_file;
  // The reasons, by step.
  std::map<std::string, std::string> not_applicable;
  std::map<std::string, std::string> failed;
  int launches = 0;
  int combinations = 0;
};

// Throws InputError if the run folder cannot be read. It changes nothing in it.
Explanation explain_combination(const Request& request, Rerunner& lab);

std::string to_text(const Explanation& explanation, Style style = {});
// schemas/explanation.schema.json describes it.
Json to_json(const Explanation& explanation);

}  // namespace lockstep::explain
