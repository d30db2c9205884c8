#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compare/align.h"

namespace lockstep {

// An axis of the layout along which one forward is spread.
struct MeshAxis {
  std::string name;
  int degree = 1;
  // Between neighbours, counted in the forward's ranks.
  int stride = 1;
  // How the tap lies along it.
  Spread spread;

  int index(size_t rank) const { return static_cast<int>(rank) / stride % degree; }
};

// How one axis of a tap is shared out.
struct Cut {
  int axis = 0;
  int64_t extent = 0;
  // For each rank of the forward, which part it holds.
  std::vector<size_t> part_of;
  // For each part, in rank order, the ranges that it holds. A piece may be longer: its end is then filler.
  std::vector<std::vector<Range>> held;
  // The lengths of the stretches that are each shared out on their own; empty if there is just one.
  std::vector<int64_t> segments;
  bool has_filler = false;

  // The same parts, cut from these segments. Nothing if no usual split gives parts of their sizes.
  std::optional<Cut> in_segments(const std::vector<int64_t>& lengths) const;
};

// One way in which the pieces of a tap could make up the whole.
struct Arrangement {
  std::vector<MeshAxis> mesh;
  std::optional<int> sample_axis;
  std::vector<PaddedAxis> padded;
  std::vector<Cut> cuts;

  // The pieces with their placements, partial sums added up and filler removed.
  std::vector<RankPiece> place(std::vector<RankPiece> pieces) const;
  // "tp: split on axis 2 as 64+64"
  std::string describe_mesh() const;
};

// The arrangements that give `shape`, the simplest first. They keep what `known` has, and fill in its
// unknown spreads in every way that a correct implementation could: always in rank order.
std::vector<Arrangement> arrangements_of(const std::vector<RankPiece>& pieces, const Arrangement& known,
                                         const Shape& shape);

// The shape that the pieces make if they have no filler and all unknown spreads are replicas.
Shape plain_shape(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh);

}  // namespace lockstep
