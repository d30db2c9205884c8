#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/placement.h"

// Joins the ranks' pieces of a tap into the full tensor, and extracts single samples from it.
namespace lockstep {

struct RankPiece {
  int rank = 0;
  TapPiece piece;
};

// The elements of the full tensor that one rank holds: its Shards, listed for every axis.
struct RankRegion {
  int rank = 0;
  Region region;

  bool operator==(const RankRegion&) const = default;
};

// The full tensor, built from one replica of each shard.
struct Version {
  Array whole;
  // The ranks whose pieces equal their region of `whole` bit for bit.
  std::vector<RankRegion> holders;
};

// Whether the result for a tap may only come from how it is laid out. Later taps decide that.
enum class Doubt : uint8_t {
  // Its placement is known, or plain: every rank holds the same whole tensor.
  none,
  // Its placement was inferred, so it may differ although it is right.
  guessed,
  // It agrees, but with its rows in other places than earlier taps had them.
  moved,
  // Its rows agree, but it lacks some of the reference's.
  incomplete,
};

struct Assembly {
  // One version if all replicas are identical, and otherwise enough to include every rank's piece. Empty if
  // the pieces cannot be joined, and then `problem` says why.
  std::vector<Version> versions;
  std::string problem;
  // The part of the placement that the Aligner inferred, for display only: "tp: split on axis 2".
  std::string inferred;
  // True if any part of the placement was inferred.
  bool is_inferred = false;
  // True if the distribution over the ranks was inferred and includes a partial sum.
  bool is_partial_sum = false;
  Doubt doubt = Doubt::none;
  // For a tap of one sample with no padding: a uint8 for each element, which is 1 if it is not compared.
  std::optional<Array> left_out;
};

// Joins all pieces that the ranks of one forward recorded under one name, using their Shards.
Assembly assemble(const std::vector<RankPiece>& pieces);

// As assemble(), from the pieces' shapes alone. The one version has no bytes, and assumes equal replicas.
Assembly outline_of(const std::vector<RankPiece>& pieces);

// Returns the pieces of `holders`, each with the shards of its region of a tensor of shape `whole`.
std::vector<RankPiece> placed_in(const std::vector<RankPiece>& pieces, const Placement& placement,
                                 const Shape& whole, const std::vector<RankRegion>& holders);
// Joins the pieces, now with their values, as `outline` does. It drops the filler at the end of an axis.
Assembly assemble_outline(const std::vector<RankPiece>& pieces, const Placement& placement,
                          const Version& outline);

// One sample of an assembled tap, in the shape it would have if it had run alone with its padding kept.
class SampleView {
 public:
  // Selects sample `index` of the forward's `count`. Trimmed positions are filled with zeros.
  SampleView(const Array& whole, const Placement& placement, int64_t count, int64_t index);

  const Array& values() const { return values_; }
  // Removes the padded positions from `array`, which must have the shape of values().
  Array real_part(const Array& array) const;
  // Converts a flat index into real_part() to a flat index into values().
  int64_t padded_index(int64_t real_index) const;

 private:
  Array values_;
  Region real_;
};

}  // namespace lockstep
