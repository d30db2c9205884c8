#pragma once

#include <string_view>
#include <vector>

#include "compare/scan.h"

namespace lockstep {

struct InstructionSet {
  std::string_view name;
  Scan scan;
};

// Those that this processor has, the best last.
const std::vector<InstructionSet>& instruction_sets();

}  // namespace lockstep
