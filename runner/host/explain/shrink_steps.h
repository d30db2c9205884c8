#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "explain/derived_case.h"

namespace lockstep::explain {

// One way to make a case smaller.
struct Reduction {
  // It names the new value, not the old: "dims.text: 2".
  std::string name;
  std::function<void(DerivedCase&)> apply;
};

// The reductions of one thing, the boldest first. Those of different knobs can be applied together.
using Knob = std::vector<Reduction>;

// `loaded` is what `draft` loads as, and `tap` is the divergence to keep.
std::vector<Knob> depth_knobs(const Case& loaded, const std::string& tap);
std::vector<Knob> size_knobs(const Case& loaded, const DerivedCase& draft);

// A few values from `least` up to but not including `value`.
std::set<int64_t> values_below(int64_t value, int64_t least = 1);

// length_reductions.cpp
Knob dim_knob(const Dim& old);
// For an extent that is written as a number.
Knob extent_knob(const std::string& input, size_t axis, int64_t old);
// As a case writes it.
Json dim_json(const Dim& dim);

// The layout, batch, depths and lengths, each as a name and a value.
Json extents_of(const Case& loaded, const DerivedCase& draft);

}  // namespace lockstep::explain
