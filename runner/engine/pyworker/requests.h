#pragma once

// What a rank asks of python/lockstep_worker/session.py, as JSON.

#include <string>
#include <vector>

#include "cases/case.h"
#include "inputs/inputs.h"

namespace lockstep {

// All but its `group`.
Json build_request(const Case& test_case, const Cell& cell, Precision precision, const std::string& device);

// The names and degrees of the DeviceMesh: the axes that any layout of the case uses, so that the user's
// functions can count on them in every cell.
Json mesh_json(const Case& test_case, const Layout& layout);

// Tensors are added to `tensors`, and stand in the result as their places there.
Json inputs_json(const InputList& inputs, std::vector<Array>& tensors);

// From a tap's message, in the order of layout.axes().
std::vector<Spread> spreads_from(const Json& spreads, const Layout& layout);

}  // namespace lockstep
