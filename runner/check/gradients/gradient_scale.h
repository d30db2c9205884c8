#pragma once

#include <map>

#include "compare/comparison.h"
#include "core/layout.h"

namespace lockstep {

// Finds the factor between a rank's gradients of modules and the reference's, within one batch.
//
// A correct engine may scale its loss by anything, and undo that in the gradients of its parameters: it takes
// a mean over a rank's own samples, divides by the micro-batches or tokens at the end, or scales for float16.
// So the first gradient of each rank and call may have any factor. Later ones may differ from it only by the
// degrees of the layout, as a collective's backward makes them.
class GradientScales {
 public:
  // The arguments must outlive this object.
  GradientScales(const Layout& layout, StoredTaps& reference, const Comparison& comparison)
      : layout_(layout), reference_(reference), comparison_(comparison) {}

  // `calls` are the names of the reference's calls of the piece's module. Returns nothing until a factor of
  // that rank and call is found.
  std::optional<double> of(const RankPiece& piece, const std::vector<std::string>& calls);
  // True if this rank's latest gradient of that call had the reference's scale.
  bool is_one(const RankPiece& piece) const {
    const auto known = scales_.find({piece.rank, TapKey::parse(piece.piece.name).call});
    return known != scales_.end() && known->second.latest == 1;
  }
  void clear() { scales_.clear(); }

 private:
  struct Scales {
    double first = 1;
    double latest = 1;
  };

  const Layout& layout_;
  StoredTaps& reference_;
  const Comparison& comparison_;
  // By rank and call.
  std::map<std::pair<int, int>, Scales> scales_;
};

}  // namespace lockstep
