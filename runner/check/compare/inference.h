#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "compare/arrangement.h"
#include "compare/comparison.h"
#include "compare/padding.h"
#include "compare/segments.h"

namespace lockstep {

struct Aligned {
  // One of the pieces, with the placement that the assembly was made by.
  TapPiece piece;
  Assembly assembly;
  // Of a partial sum: the ranks that hold a term other than the first.
  std::vector<int> later_terms;
};

// The reference's samples, trimmed and batched like a variant's tap of shape `whole`, which `piece` gives the
// name, samples and placement of. Nothing unless each has the tap in `shape`.
std::optional<Array> expected_whole(const TapPiece& piece, const Shape& whole, const Shape& shape,
                                    StoredTaps& reference);

// Places the pieces of a Python model's taps, which come with little or no placement of their own.
// Every method takes one piece from each rank of a forward, in rank order.
class Aligner {
 public:
  struct Terms {
    Cell cell;
    int64_t samples = 1;
    std::vector<Dim> dims;
    std::vector<StatedPlacement> stated;
  };

  explicit Aligner(Terms terms);

  // With nothing to compare with: what neither the model nor the case places is taken as replicated.
  Aligned as_declared(const std::vector<RankPiece>& pieces) const;
  // Of the placements that a correct implementation could have, the one that is closest to the reference.
  Aligned infer(const std::vector<RankPiece>& pieces, StoredTaps& reference, const Comparison& comparison);

  // The padded axes of a tap whose shape in the reference is `shape`.
  std::vector<PaddedAxis> padded_axes_of(const TapPiece& piece, const Shape& shape,
                                         const PaddingMap& padding) const;

 private:
  class Search;

  StatedPlacement stated_for(const std::string& tap) const;
  std::vector<MeshAxis> known_mesh(const TapPiece& piece) const;
  std::vector<PaddedPlace> padded_places(const std::string& tap, const Shape& shape,
                                         const PaddingMap& padding) const;
  std::vector<Arrangement> candidates(const std::vector<RankPiece>& pieces, const Shape& shape,
                                      const PaddingMap& padding) const;
  std::optional<Arrangement> with_found_segments(const Arrangement& plain,
                                                 const std::vector<RankPiece>& pieces, const Shape& shape,
                                                 StoredTaps& reference);
  std::string what_is_inferred(const Arrangement& chosen, const TapPiece& piece, const Shape& shape,
                               const PaddingMap& padding) const;

  Terms terms_;
  SegmentFinder segments_;
};

}  // namespace lockstep
