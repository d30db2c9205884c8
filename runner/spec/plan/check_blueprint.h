#pragma once

// Checks of a case against its model's blueprint. Each function throws InputError.

#include <string>
#include <vector>

#include "cases/case.h"
#include "family/blueprint.h"
#include "inputs/checkpoint.h"

namespace lockstep {

void check_heads(const Located<Layout>& located, int64_t heads);
// The checkpoint must have exactly the blueprint's weights. `where` is the location of the `weights` key.
void check_weights(const Checkpoint& whole, const Blueprint& blueprint, const Renames& rename,
                   const Location& where);
// The glob must match a linear that `tp` splits, in the blueprint of some preset.
void check_dense(const Located<std::string>& glob, const std::vector<Blueprint>& blueprints);
// No weight may exceed limits::kTensorBytes. `where` is the location of the `model` key.
void check_weight_sizes(const Blueprint& blueprint, const Location& where);

}  // namespace lockstep
