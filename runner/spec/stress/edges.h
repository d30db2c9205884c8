#pragma once

#include <cstdint>
#include <vector>

#include "stress/variable_dims.h"

namespace lockstep {

struct EdgeDraw {
  // Which variation of its preset this is, from 0. They take the kinds of edge in turn.
  int turn = 0;
  // A draw that was refused, or repeats an earlier one, is made again with the next number.
  int attempt = 0;
  int64_t samples = 1;
  // Into how many parts tokens are cut.
  std::vector<int64_t> splits;
};

// Each knob's dim at an edge. It depends on nothing but the arguments.
std::vector<Dim> draw_at_edges(const std::vector<Knob>& knobs, const EdgeDraw& draw);

}  // namespace lockstep
