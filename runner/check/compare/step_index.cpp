#include "compare/step_index.h"

#include <algorithm>

namespace lockstep {

StepIndex::StepIndex(const Json& steps, const std::vector<std::string>& order) {
  if (steps.is_null()) return;
  steps.at("inputs").get_to(inputs_);
  for (const auto& [input, module] : inputs_) modules_.insert(module);
  std::map<int64_t, int> calls_by_step;
  std::map<std::string, StepPlace> calls;
  for (const Json& call : steps.at("calls")) {
    const StepPlace place{call.at("step").get<int64_t>(), call.at("branch").get<std::string>()};
    calls[call.at("tap").get<std::string>()] = place;
    ++calls_by_step[place.step];
    step_count_ = place.step + 1;
  }

  std::optional<StepPlace> latest;
  bool is_inside = false;
  // These belong to the latest step only if another call follows them.
  std::vector<std::string> between;
  for (const std::string& tap : order) {
    const TapKey key = TapKey::parse(tap);
    const auto input = inputs_.find(key.module);
    const std::string module = input == inputs_.end() ? key.module : input->second;
    const auto call = calls.find(TapKey{module, key.call}.name());
    if (call != calls.end()) {
      for (const std::string& each : between) places_[each] = {latest.value().step};
      between.clear();
      latest = call->second;
      latest->call = key.call;
      if (calls_by_step.at(latest->step) == 1) latest->branch.clear();
      is_inside = input != inputs_.end();
    }
    if (latest && (is_inside || call != calls.end())) {
      places_[tap] = *latest;
    } else if (latest) {
      between.push_back(tap);
    }
  }
}

std::optional<StepPlace> StepIndex::place_of(const std::string& tap) const {
  const auto found = places_.find(tap);
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::string StepIndex::with_steps(const std::string& text) const {
  std::string result;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find_first_of(" ,;", begin), text.size());
    const std::string word = text.substr(begin, end - begin);
    // A name without a call number may be an ordinary word.
    const auto place = word.find_first_of("#.") == std::string::npos ? std::nullopt : place_of(word);
    result += (place ? place->label(word) : word) + text.substr(end, 1);
    begin = end + 1;
  }
  return result;
}

}  // namespace lockstep
