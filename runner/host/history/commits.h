#pragma once

// Records the Git commits that a run tested.

#include <filesystem>

#include "core/json.h"
#include "plan/plan.h"

namespace lockstep {

// Returns the commit of each Git work tree that contains a selected case, one of its Python files, or a
// PYTHONPATH folder. Keys are the trees' names. A value ends in "-dirty" if a tracked file is modified. Trees
// for which git fails are omitted. git's output goes through the file `temporary`.
Json commits_of(const Plan& plan, const std::filesystem::path& temporary);

}  // namespace lockstep
