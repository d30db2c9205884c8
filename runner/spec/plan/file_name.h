#pragma once

#include <string>
#include <string_view>

#include "plan/plan.h"

#include "cases/cell.h"

namespace lockstep {

// The id of the run that a cell is compared with. `role` is "reference" or "oracle".
std::string yardstick_id(const std::string& case_name, std::string_view role, const Cell& cell);

// "activations/qwen-image_seed=0,dtype=float32,batch=2-<hash>.h5": what is safe of the id, to be read by
// people, and a hash of all of it, to keep files apart.
std::string activation_file_name(std::string_view run_id);

// The id of the reference or the oracle that a cell is compared with.
std::string yardstick_id(Role role, const std::string& case_name, const Cell& cell);

}  // namespace lockstep
