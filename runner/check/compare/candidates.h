#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "core/layout.h"

// Lists the declared or regular placements that fit the shapes of a tap's pieces. The Aligner chooses one.
// A "rank" here is an index into the pieces of one forward. "Filler" is the positions that an engine appends
// to an axis so that it divides evenly; unlike padding, the reference does not have them.
namespace lockstep {

// The layout's axes along which the ranks of one forward differ, outermost first.
std::vector<NamedAxis> forward_axes(const Layout& layout);

// A layout axis over which one forward runs, with the tap's Spread over it.
struct MeshAxis {
  std::string name;
  int degree = 1;
  int stride = 1;  // As Layout::stride().
  Spread spread;

  int index(size_t rank) const { return static_cast<int>(rank) / stride % degree; }
  bool shards(int axis) const { return spread.kind == Spread::Kind::shard && spread.axis == axis; }
};

// Those of `axes` along which the pieces' ranks differ, with unknown spreads. Fails if they form no grid.
std::optional<std::vector<MeshAxis>> grid_of(const std::vector<RankPiece>& pieces, const Layout& layout,
                                             const std::vector<NamedAxis>& axes);
// Each subset of `axes`, the smaller ones first.
std::vector<std::vector<NamedAxis>> subsets_of(const std::vector<NamedAxis>& axes);
// The product of their degrees.
double ranks_along(const std::vector<NamedAxis>& axes);

// The Shards of all ranks for one tensor axis.
struct AxisSplit {
  int axis = 0;
  int64_t extent = 0;
  // For each rank, its index into `held`.
  std::vector<size_t> part_of;
  // The ranges of each distinct part, in rank order. If a piece is longer than its part, the rest is filler.
  std::vector<std::vector<Range>> held;
  bool has_filler = false;
  // The ranges that are in every part.
  std::vector<Range> replicated;
};

// One possible Placement for every rank's piece of a tap.
struct Candidate {
  std::vector<MeshAxis> mesh;
  std::optional<int> sample_axis;
  std::vector<PaddedAxis> padded;
  std::vector<AxisSplit> splits;

  // Adds up partial sums, removes filler and joins the pieces.
  Assembly assemble(std::vector<RankPiece> pieces) const;
  // As outline_of(). It has no version for partial sums, or shards that overlap.
  Assembly outline(std::vector<RankPiece> pieces) const;
  // For example "tp: split on axis 2".
  std::string describe_mesh() const;
};

// Returns the candidates that assemble to `shape`, simplest first. Each is `known` with its unknown spreads
// filled in as a correct implementation could have them, so shards are always in rank order.
std::vector<Candidate> list_candidates(const std::vector<RankPiece>& pieces, const Candidate& known,
                                       const Shape& shape);

// Adds up the values of these pieces, which must have one shape.
Array sum_of(const std::vector<RankPiece>& pieces, const std::vector<size_t>& indices);

// Returns the assembled shape, assuming that there is no filler and that unknown spreads are replicated.
Shape concatenated_shape(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh);

}  // namespace lockstep
