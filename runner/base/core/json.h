#pragma once

#include <nlohmann/json.hpp>

namespace lockstep {

// The JSON type used throughout lockstep. Objects keep their keys in insertion order.
using Json = nlohmann::ordered_json;

}  // namespace lockstep
