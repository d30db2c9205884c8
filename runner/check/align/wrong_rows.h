#pragma once

#include "align/row_map.h"

namespace lockstep {

// A piece whose rows have been looked up.
struct MatchedPiece {
  // Its place in RowTables::pieces.
  size_t index = 0;
  int rank = 0;
  int call = 1;
  FloatRows values;
  RowMap::Piece* map = nullptr;
};

// The fewest copies of any row that has one.
int usual_copies(const std::vector<int>& copies);

// Gives the rows that match nothing, or that a rank has twice, the places where they should have been right.
// What is left unmapped is filler. The pieces hold the same columns, and rows within `noise` are equal.
// Returns how many rows were put in the place of a real one.
int64_t place_wrong_rows(const RowTables& tables, const std::vector<MatchedPiece>& pieces, float noise);

}  // namespace lockstep
