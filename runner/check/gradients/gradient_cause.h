#pragma once

#include <string>

#include "compare/comparison.h"
#include "core/layout.h"
#include "gradients/parameter_shards.h"

// Says in plain words how a gradient or an update is wrong. A cause is named only if undoing it gives the
// reference's values.
namespace lockstep {

// Returns the fraction of small whole numbers that is within `tolerance` of `factor`, or else `factor`.
double nearest_fraction(double factor, double tolerance);

Assembly multiplied(Assembly assembly, double factor);

// For a tap that diverges: "it is zero", "it is too large by ...", or "" if it is no multiple of the
// reference.
std::string scale_cause(const TapPiece& piece, const Assembly& assembly, const JudgedRows& judged,
                        const Comparison& comparison, const Layout& layout);

// For a parameter whose gradient or update diverges. `expected` has the reference's values.
void add_parameter_cause(const TapPiece& expected, const JoinedShards& joined, const Comparison& comparison,
                         const Layout& layout, JudgedRows& judged);

// Puts `cause`, unless it is empty, before the note of each row that diverges.
void add_cause(const std::string& cause, JudgedRows& judged);

}  // namespace lockstep
