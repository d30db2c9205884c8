#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compare/candidates.h"
#include "compare/comparison.h"
#include "compare/padding.h"
#include "compare/segments.h"

namespace lockstep {

struct Aligned {
  // The first rank's piece, with the placement that was used for `assembly`.
  TapPiece piece;
  Assembly assembly;
  // For a partial sum, the ranks that hold any term but the first.
  std::vector<int> later_terms;
};

// Works out which part of a tap each rank of a Python model holds, and assembles the tap.
//
// A forward hook sees a plain tensor, which may be a replica, a shard or one term of a sum. The Aligner takes
// what the case's `placements`, the model's plans and DTensors say, lists the Candidates that fit the shapes,
// and picks the first that agrees with the reference, or else the closest. Three constraints shape it:
//
// - It must not explain a fault away. Candidates are only what a correct engine could do: shards in rank
//   order, in at most 16 segments. The spread of `output` is never inferred, so swapped shards or a missing
//   all-reduce diverge there at the latest.
// - It must not fail a correct engine whose layout it does not know. It marks each guess in the Assembly, and
//   Comparison dismisses a mismatch under a guess if later floating taps agree and none of known placement
//   diverges.
// - Taps arrive one at a time and are too large to keep. Only segment lengths carry over to the next tap.
//
// Simpler designs fall short. Requiring `placements` for every module makes users describe an engine before
// they can test it. Shapes alone cannot tell a replica from a partial sum, or a joint [text, image] split
// from a contiguous one. Accepting any permutation that matches would pass an engine that misorders tokens.
// Comparing only `output` needs no alignment, but cannot name the faulty module.
class Aligner {
 public:
  struct Options {
    Cell cell;
    int64_t samples = 1;
    std::vector<Dim> dims;
    std::vector<StatedPlacement> stated;
  };

  explicit Aligner(Options options);

  // Both take one piece from each rank of a forward, in rank order. as_declared() is for a run that has no
  // reference to infer from, and treats unknown spreads as replicated.
  Aligned as_declared(const std::vector<RankPiece>& pieces) const;
  Aligned infer(const std::vector<RankPiece>& pieces, StoredTaps& reference, const Comparison& comparison);

  // Lets the globs of `placements` name a tap by its key.
  void use_keys(std::map<std::string, std::string> keys) { keys_ = std::move(keys); }
  // For taps that are already assembled.
  Aligner for_one_rank() const;
  // Returns the problem if a stated `padded_axis` fits none of the taps that it is stated for, or else "".
  std::string check_stated_padding(const std::map<std::string, Shape>& shapes) const;

  // Returns the padded axes of `piece`. `shape` is the tap's shape in the reference.
  std::vector<PaddedAxis> padded_axes_of(const TapPiece& piece, const Shape& shape,
                                         const PaddingMap& padding) const;

 private:
  StatedPlacement stated_for(const std::string& tap) const;
  std::vector<MeshAxis> known_mesh(const TapPiece& piece) const;
  std::vector<PaddedDim> padded_dims(const std::string& tap, const Shape& shape,
                                     const PaddingMap& padding) const;
  std::vector<Candidate> candidates(const std::vector<RankPiece>& pieces, const Shape& shape,
                                    const PaddingMap& padding) const;
  std::optional<Candidate> with_found_segments(const Candidate& contiguous,
                                               const std::vector<RankPiece>& pieces, const Shape& shape,
                                               StoredTaps& reference);
  // Also returns true if the candidate was found to agree.
  std::pair<Candidate, bool> choose(const std::vector<Candidate>& all, const std::vector<RankPiece>& pieces,
                                    const Shape& shape, StoredTaps& reference, const Comparison& comparison);
  void mark_guesses(const Candidate& chosen, const TapPiece& piece, const Shape& shape,
                    const PaddingMap& padding, Assembly& assembly) const;

  Doubt doubt_about(const Candidate& chosen, const std::vector<RankPiece>& pieces, const Aligned& aligned,
                    const Shape& shape, StoredTaps& reference) const;

  Options options_;
  std::map<std::string, std::string> keys_;
  SegmentFinder segments_;
};

// Trims and batches the reference's samples to match `piece`, whose assembled shape is `whole`. Fails unless
// each of the piece's samples has the tap, with shape `shape`.
std::optional<Array> expected_whole(const TapPiece& piece, const Shape& whole, const Shape& shape,
                                    StoredTaps& reference);

}  // namespace lockstep
