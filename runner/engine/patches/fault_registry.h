// Injected faults: known bugs that a case can switch on, to check that lockstep detects them.
#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "layers/module.h"

namespace lockstep {

// Maps a fault's name, without the "fault." prefix, to the function that injects it.
using FaultRegistry = std::map<std::string_view, void (*)(Operators&)>;

FaultRegistry attention_faults();
FaultRegistry sequence_faults();
FaultRegistry ring_faults();
FaultRegistry linear_faults();
FaultRegistry norm_faults();

// Replaces `step` with `faulty`, which receives the original step followed by the step's arguments.
template <typename Result, typename... Parameters, typename Faulty>
void wrap_step(std::function<Result(Parameters...)>& step, Faulty faulty) {
  step = [correct = std::move(step), faulty](Parameters... arguments) -> Result {
    return faulty(correct, arguments...);
  };
}

}  // namespace lockstep
