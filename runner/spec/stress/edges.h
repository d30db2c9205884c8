#pragma once

// Chooses sizes and lengths at which sharding bugs tend to show, such as one token or a shard boundary.

#include <cstdint>
#include <vector>

#include "stress/variable_dims.h"

namespace lockstep {

// The index of the first draw whose sizes the ranks do not divide.
inline constexpr int kUnevenSizeDraw = 2;

struct EdgeDraw {
  // The variation's index within its preset, from 0. Successive variations cycle through the kinds of edge
  // case.
  int index = 0;
  // An invalid or duplicate draw is retried with the next attempt number.
  int attempt = 0;
  int64_t samples = 1;
  // The numbers of shards that the layouts split tokens into.
  std::vector<int64_t> splits;
};

// Returns an edge-case size and lengths for each variable dim. The result depends only on the arguments.
std::vector<Dim> draw_at_edges(const std::vector<VariableDim>& variables, const EdgeDraw& draw);

}  // namespace lockstep
