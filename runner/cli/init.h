#pragma once

#include <string>

namespace lockstep {

// Prints a case for a family's name or a checkpoint folder, and returns 0. Throws InputError.
int init(const std::string& subject);

}  // namespace lockstep
