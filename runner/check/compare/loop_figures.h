#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/check.h"
#include "compare/figures.h"
#include "core/json.h"

// What a run reports about a loop and about an approximate patch. schemas/run.schema.json describes the JSON.
namespace lockstep {

// Where a tap is in a loop.
struct StepPlace {
  int64_t step = 0;
  // The guidance branch, such as "uncond" or "1". Empty if the step has only one call.
  std::string branch;
  // The number of that call, as in a TapKey. 0 for a tap between two calls.
  int call = 0;

  // "blocks.0 (step 12, branch uncond)" for "blocks.0#26". A number that says more than the step stays.
  std::string label(const std::string& tap) const;
};

// The largest figures of one step, over its branches and samples.
struct StepError {
  int64_t step = 0;
  // The relative errors of the step module's floating inputs and of its result.
  double input_error = kNoFigure;
  double result_error = kNoFigure;
  // The reference's own rounding error in that result.
  double noise = kNoFigure;
  // Over all taps of the step.
  double noise_ratio = kNoFigure;
  bool has_diverged = false;
  // How many of the step's taps only the reference has.
  int64_t missing_taps = 0;
};

struct ModuleError {
  std::string module;
  // On the reference's inputs: the root mean square over its calls.
  double relative_error = 0;
};

struct Approximation {
  ErrorBudget budget;
  // The worst over all outputs and samples.
  double relative_error = kNoFigure;
  double cosine = kNoFigure;
  double psnr = kNoFigure;
  // The calls of modules without the patch, over all ranks and batches, and how many fewer it makes. Both are
  // 0 for a built-in family.
  int64_t module_calls = 0;
  int64_t skipped_calls = 0;
  // The modules that add the most error by themselves, largest first.
  std::vector<ModuleError> modules;
  // True if no output is further from the reference's than rounding explains, and if none is floating. They
  // are not stored.
  bool is_only_rounding = false;
  bool has_only_integers = false;

  // "relative error 0.031, cosine 0.99952, PSNR 38.2 dB".
  std::string figures_text() const;
};

Json to_json(const std::vector<StepError>& steps);
Json to_json(const std::optional<Approximation>& approximation);
// Null gives an empty result.
std::vector<StepError> step_errors_from_json(const Json& json);
std::optional<Approximation> approximation_from_json(const Json& json);

}  // namespace lockstep
