#pragma once

// What a case must agree with in its model's blueprint. Each throws InputError.

#include <string>
#include <vector>

#include "cases/case.h"
#include "family/blueprint.h"
#include "inputs/checkpoint.h"

namespace lockstep {

void check_heads(const Located<Layout>& located, int64_t heads);
// `where` is the case's `weights`.
void check_weights(const Checkpoint& checkpoint, const Blueprint& blueprint, const Renames& rename,
                   const Location& where);
// The glob must match a linear that `tp` splits, in the blueprint of some preset.
void check_dense(const Located<std::string>& glob, const std::vector<Blueprint>& blueprints);
// `where` is the case's `model`.
void check_weight_sizes(const Blueprint& blueprint, const Location& where);

}  // namespace lockstep
