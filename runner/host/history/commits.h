#pragma once

#include <filesystem>

#include "core/json.h"
#include "plan/plan.h"

namespace lockstep {

// The commit of each Git work tree that holds a selected case, a Python file of one, or a folder on
// PYTHONPATH, by the tree's name: "1f3a…", with "-dirty" if a tracked file has changed. It leaves out
// what git cannot tell. `temporary` is a file that it may use.
Json commits_of(const Plan& plan, const std::filesystem::path& temporary);

}  // namespace lockstep
