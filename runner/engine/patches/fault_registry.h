#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "layers/module.h"

namespace lockstep {

// How each fault is planted, by its name without the prefix.
using FaultRegistry = std::map<std::string_view, void (*)(Operators&)>;

FaultRegistry attention_faults();
FaultRegistry sequence_faults();
FaultRegistry ring_faults();
FaultRegistry linear_faults();
FaultRegistry norm_faults();

// Replaces `step` with `faulty`, which is given the step as it was and then the step's arguments.
template <typename Result, typename... Parameters, typename Faulty>
void wrap_step(std::function<Result(Parameters...)>& step, Faulty faulty) {
  step = [correct = std::move(step), faulty](Parameters... arguments) -> Result {
    return faulty(correct, arguments...);
  };
}

}  // namespace lockstep
