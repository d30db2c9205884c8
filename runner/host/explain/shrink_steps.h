#pragma once

// The edits that shrink.cpp tries in order to make a case smaller.

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "explain/derived_case.h"

namespace lockstep::explain {

struct ShrinkStep {
  // Identifies the step by its new value, such as "dims.text: 2".
  std::string name;
  std::function<void(DerivedCase&)> apply;
};

// Alternative steps for one setting, the largest reduction first. Steps of different groups can be combined.
using ShrinkGroup = std::vector<ShrinkStep>;

// `loaded` is the result of loading `derived`, and `tap` is the divergence to keep.
std::vector<ShrinkGroup> depth_steps(const Case& loaded, const std::string& tap);
std::vector<ShrinkGroup> size_steps(const Case& loaded, const DerivedCase& derived);

// Returns a few values in [min_value, value).
std::set<int64_t> values_below(int64_t value, int64_t min_value = 1);

// Defined in length_shrink_steps.cpp.
ShrinkGroup dim_steps(const Dim& old);
// For an input axis whose size is a number instead of a dim's name.
ShrinkGroup input_axis_steps(const std::string& input, size_t axis, int64_t old);
// A dim in the syntax of a case file.
Json dim_json(const Dim& dim);

// The settings that shrinking can change (layout, batch, depths, lengths), by name.
Json shrinkable_settings(const Case& loaded, const DerivedCase& derived);

}  // namespace lockstep::explain
