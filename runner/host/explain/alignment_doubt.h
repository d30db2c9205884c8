#pragma once

// Decides whether a diverged tap's values are known to be compared with the right values of the reference.
//
// A placement that was inferred from wrong values is only the closest of several guesses. Under a wrong
// guess, correct values look permuted, scaled or zeroed, and the patterns would fit them exactly.

#include <string>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// Returns why the tap's alignment is not established, or "" if it is.
std::string alignment_doubt(const DivergedTap& diverged);

}  // namespace lockstep::explain
