// Selects the modules that `lockstep gate` replays.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

// Returns the modules that match any glob, in order. Throws InputError if a glob matches none. In that
// message, `source` says where the modules come from.
std::vector<std::string> matching_modules(const std::vector<std::string>& modules,
                                          const std::vector<std::string>& globs, const std::string& source);

// Returns the first, middle and last block, or the whole model if it has no list of blocks.
std::vector<std::string> default_modules(const std::vector<std::string>& modules);

}  // namespace lockstep
