#pragma once

// Finds a model's weights in a checkpoint that has them under a prefix, such as "model.diffusion_model.". The
// keys of nested dicts are part of a tensor's name, so "state_dict." is a prefix like any other.

#include <set>
#include <string>

#include "inputs/checkpoint.h"

namespace lockstep {

// Throws InputError if the case states a prefix that no tensor has.
void check_stated_prefix(const Checkpoint& checkpoint);

// Returns the tensors under the prefix that has the most of the model's `names`, without that prefix. The
// caller checks that they fit the model. Throws InputError if several prefixes are equally good, if one of
// the tensors is unreadable, or if the scales of float8 weights would be left out.
Checkpoint select_weights(const Checkpoint& checkpoint, const std::set<std::string>& names);

}  // namespace lockstep
