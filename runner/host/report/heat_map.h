#pragma once

#include "core/json.h"
#include "explain/error_map.h"

namespace lockstep {

// Encodes an ErrorMap for page/heat_map.js. `cells` has one character for each cell: '_' for padding, '!' for
// an error that is not finite, '=' for no error, or else one of `levels`. The levels are logarithmic, from
// `low` or less up to `high`.
Json heat_map_json(const ErrorMap& map);

}  // namespace lockstep
