#pragma once

#include <nlohmann/json.hpp>

namespace lockstep {

// Keys keep the order in which they were written.
using Json = nlohmann::ordered_json;

}  // namespace lockstep
