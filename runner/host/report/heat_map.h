#pragma once

// The report's heat map: one sample's error in one tap, on the two axes where it is most localised.

#include <string>

#include "core/json.h"
#include "explain/tap_grid.h"

namespace lockstep {

// Encodes the map for page/heat_map.js. `twin` says that the tensors are the float32 twin's. `down` and
// `across` describe its axes, and a cell has the largest error over the `reduced` ones. `cells` has one
// character for each cell: '_' for padding, '!' for an error that is not finite, '=' for no error, or else
// one of `levels`. The levels are logarithmic, from `low` or less up to `high`.
Json heat_map_json(const TapGrid& grid, const std::string& tap, bool twin);

}  // namespace lockstep
