#pragma once

// Builds and reads the JSON messages that a rank exchanges with python/lockstep/worker/session.py.

#include <string>
#include <vector>

#include "cases/case.h"
#include "inputs/subject.h"

namespace lockstep {

// The "build" request, without its `group` field.
Json build_request(const Case& test_case, const Cell& cell, Precision precision, const std::string& device);

// The names and degrees of the DeviceMesh. It has every axis that any layout of the case uses, so that the
// user's functions can rely on the same axes in every cell.
Json mesh_json(const Case& test_case, const Layout& layout);

Json samples_json(Range samples);

// Appends the input tensors to `tensors`; the result refers to them by index.
Json inputs_json(const InputList& inputs, std::vector<Array>& tensors);

// Reads the placements in a tap's message, in the order of layout.axes().
std::vector<Spread> spreads_from(const Json& spreads, const Layout& layout);
std::vector<ListedParameter> parameters_from(const Json& parameters);

}  // namespace lockstep
