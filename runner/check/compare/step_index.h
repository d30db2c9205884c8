#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "compare/outcome.h"
#include "core/json.h"

namespace lockstep {

// A step's input is never replaced by the reference's if its relative error is larger than this.
inline constexpr double kMaxReplacedError = 0.3;

// Tells which step of a loop each tap of the reference belongs to.
//
// The reference's worker describes its loop as JSON:
//   calls    in order, each with the `tap` of its result, its `step`, and its guidance `branch` by name
//   inputs   for each input, such as "transformer.inputs.x": the module whose calls have it
//   counts   how often the calls run the modules inside them, which only workers read
class StepIndex {
 public:
  // `steps` is null for a case without a loop. `order` is the reference's order of taps.
  StepIndex(const Json& steps, const std::vector<std::string>& order);

  bool is_input(std::string_view tap) const { return inputs_.contains(std::string(module_of(tap))); }
  bool is_result(std::string_view tap) const { return modules_.contains(std::string(module_of(tap))); }
  int64_t step_count() const { return step_count_; }
  // Empty for a tap before or after the loop.
  std::optional<StepPlace> place_of(const std::string& tap) const;
  // Rewrites each "denoiser.up#26" in `text` as "denoiser.up (step 25)".
  std::string with_steps(const std::string& text) const;

 private:
  std::map<std::string, std::string> inputs_;
  std::set<std::string> modules_;
  int64_t step_count_ = 0;
  std::unordered_map<std::string, StepPlace> places_;
};

}  // namespace lockstep
