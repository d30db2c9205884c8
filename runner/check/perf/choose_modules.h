#pragma once

#include <string>
#include <vector>

namespace lockstep {

// Those of `modules` that a glob matches, in order. Throws InputError if a glob matches none; `source` says
// there where the modules come from.
std::vector<std::string> matching_modules(const std::vector<std::string>& modules,
                                          const std::vector<std::string>& globs, const std::string& source);

// The first, middle and last block; for a model that has no list of blocks, the model itself.
std::vector<std::string> default_modules(const std::vector<std::string>& modules);

}  // namespace lockstep
