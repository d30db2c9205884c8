#pragma once

// The ids of reference and oracle runs, and the file name of each run's activations.

#include <string>
#include <string_view>

#include "plan/plan.h"

namespace lockstep {

// The id of the reference or oracle run that a cell is compared with.
std::string reference_run_id(Role role, const std::string& case_name, const Cell& cell);
// The same for a case that may have `backward`.
std::string reference_run_id(Role role, const std::string& case_name, const Cell& cell,
                             const std::optional<BackwardBatch>& backward);
// The same, with the role as text: "reference" or "oracle".
std::string reference_run_id(const std::string& case_name, std::string_view role, const Cell& cell);

// Returns "activations/qwen-image_seed=0,dtype=float32,batch=2-<hash>.h5". The name is the start of the id
// with unsafe characters replaced, for people to read, and a hash of the whole id, to make it unique.
std::string activation_file_name(std::string_view run_id);

}  // namespace lockstep
