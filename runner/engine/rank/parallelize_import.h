// Importing the file of `parallelize` may patch the model, which must not reach the reference. So a model
// without a layout runs without that import, unless it needs something that the import registers.
#pragma once

#include <functional>

#include "cases/case.h"

namespace lockstep {

// True if `parallelize` names a function outside the model's file, which `layout` does not call.
bool has_unused_parallelize(const ModelSpec& model, const Layout& layout);
// A copy of a Python case whose workers do not import the file.
Case without_parallelize(Case test_case);

// Calls `attempt(false)`. If `may_need` and the model raises there twice, calls `attempt(true)`, which must
// import the file. An error that does not repeat is thrown, because a second chance would hide it.
void import_only_if_needed(bool may_need, const std::function<void(bool imports)>& attempt);

}  // namespace lockstep
