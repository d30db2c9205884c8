#pragma once

// The edits that shrink.cpp tries in order to make a case smaller.

#include <functional>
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

// The settings that shrinking can change (layout, batch, depths, lengths), by name.
Json shrinkable_settings(const Case& loaded, const DerivedCase& derived);

}  // namespace lockstep::explain
