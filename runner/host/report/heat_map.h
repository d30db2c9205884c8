#pragma once

#include "core/json.h"
#include "explain/error_map.h"

namespace lockstep {

// The map as page/heat_map.js draws it. `cells` has a letter for each cell: '_' for padding, '!' for an error
// that is not finite, '=' for none at all, and else one of `levels`, which run from `low` or less up to
// `high` in equal factors.
Json heat_map_json(const ErrorMap& map);

}  // namespace lockstep
