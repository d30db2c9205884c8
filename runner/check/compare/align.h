#pragma once

#include <string>
#include <vector>

#include "core/placement.h"

namespace lockstep {

struct RankPiece {
  int rank = 0;
  TapPiece piece;
};

// One forward's tap, put together from one copy of each shard.
struct Version {
  struct Holder {
    int rank = 0;
    Region region;
  };

  Array whole;
  // The ranks whose pieces agree with it.
  std::vector<Holder> holders;
};

inline constexpr const char* kPartialSum = "partial sum";

struct Assembly {
  // More than one where replicas disagree; every rank's piece is in at least one. None if the pieces
  // can't be put together.
  std::vector<Version> versions;
  std::string problem;
  // The part of the placement that was inferred, in words.
  std::string inferred;
};

// `pieces` are all that the ranks of one forward gave under one name.
Assembly assemble(const std::vector<RankPiece>& pieces);

// One sample's part of a whole tap, shaped as if it had run alone with its padding kept.
class SampleView {
 public:
  // `index` counts within the forward's `count` samples. Trimmed positions become zeros.
  SampleView(const Array& whole, const Placement& placement, int64_t count, int64_t index);

  const Array& values() const { return values_; }
  // An array of this view's shape, without the padded positions.
  Array real_part(const Array& array) const;
  // Turns a flat index into real_part() into one into values().
  int64_t padded_index(int64_t real_index) const;

 private:
  Array values_;
  Region real_;
};

}  // namespace lockstep
