#pragma once

#include "rank/execution.h"

// A patch that changes neither operators nor values has tested nothing.
namespace lockstep {

bool must_show_effect(const Model& model);

// Collective. Returns why the patch has no effect, or "". `patched` has the operators of each batch, unless
// the back end records them in a pass of their own.
std::string why_patch_has_no_effect(Model model, std::vector<ForwardReport> patched, RunGroup& group);

}  // namespace lockstep
