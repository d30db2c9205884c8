#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compare/candidates.h"
#include "compare/comparison.h"
#include "compare/padding.h"

namespace lockstep {

struct Aligned {
  // The first rank's piece, with the placement that was used for `assembly`.
  TapPiece piece;
  Assembly assembly;
  // For a partial sum, the ranks that hold any term but the first.
  std::vector<int> later_terms;
  // How well it matches the reference, if choosing the placement has shown that.
  std::optional<Comparison::Fit> fit;
  bool has_filler = false;
  // True if its shapes or a declaration leave no doubt about where each of its rows belongs.
  bool is_in_place = false;
  // Set if neither this nor its pieces have values. Returns the pieces with theirs.
  std::function<std::vector<RankPiece>()> fetch;
};

// Assembles one call of a Python model's module by position.
//
// A forward hook sees a plain tensor, which may be a replica, a shard or one term of a sum. The Aligner takes
// what the case's `placements`, the model's plans and DTensors say, lists the regular Candidates that fit the
// shapes, and picks the first that agrees with the reference, or else the closest. The spread of `output` is
// never inferred, so swapped shards or a missing all-reduce diverge there at the latest.
//
// Every other layout is found by value, in align/. These candidates remain because they need no search, and
// because they are the only guess for a tap whose values are wrong before any map is known.
class Aligner {
 public:
  struct Options {
    Cell cell;
    int64_t samples = 1;
    std::vector<Dim> dims;
    std::vector<StatedPlacement> stated;
  };

  explicit Aligner(Options options) : options_(std::move(options)) {}

  const Layout& layout() const { return options_.cell.layout; }
  // The batch that `samples` are a part of.
  Range batch_of(Range samples) const;

  // These take the pieces of one call, in rank order, from the ranks that made it. as_declared() is for a run
  // that has no reference to infer from, and treats unknown spreads as replicated.
  Aligned as_declared(const std::vector<RankPiece>& pieces) const;
  Aligned infer(const std::vector<RankPiece>& pieces, StoredTaps& reference,
                const Comparison& comparison) const;
  // Takes the simplest placement that gives `shape` for each sample, if there is one.
  std::optional<Aligned> by_shape(const std::vector<RankPiece>& pieces, const Shape& shape,
                                  const PaddingMap& padding) const;
  // The same from the pieces' shapes alone, as infer() would give it if it agreed. See Candidate::outline().
  std::optional<Aligned> outline(const std::vector<RankPiece>& pieces, const Shape& shape,
                                 const PaddingMap& padding) const;
  // The layout axes along which the pieces' ranks differ, with the spreads that are known.
  std::vector<MeshAxis> known_mesh(const std::vector<RankPiece>& pieces) const;
  // True for a result, and for a tap whose placement the case states in full.
  bool is_by_position(const std::vector<RankPiece>& pieces) const;

  // Lets the globs of `placements` name a tap by its key.
  void use_keys(std::map<std::string, std::string> keys) { keys_ = std::move(keys); }
  // A script's outputs may be sharded in any way, so only its own taps are results.
  void use_own_taps(std::set<std::string> taps) { own_taps_ = std::move(taps); }
  // True for a tap that must be whole, unless its placement is declared.
  bool must_be_whole(const std::string& tap) const;
  // For taps that are already assembled.
  Aligner for_one_rank() const;
  // Returns the problem if a stated `padded_axis` fits none of the taps that it is stated for, or else "".
  std::string check_stated_padding(const std::map<std::string, Shape>& shapes) const;

  // Returns the padded axes of `piece`. `shape` is the tap's shape in the reference.
  std::vector<PaddedAxis> padded_axes_of(const TapPiece& piece, const Shape& shape,
                                         const PaddingMap& padding) const;
  // The same for one of the reference's own taps, which is never trimmed.
  std::vector<PaddedAxis> untrimmed_axes_of(const TapPiece& reference, const PaddingMap& padding) const;
  // False if the tap may have padding that is not left out.
  bool is_padding_known(const std::string& tap, const PaddingMap& padding) const;

 private:
  StatedPlacement stated_for(const std::string& tap) const;
  std::vector<PaddedDim> padded_dims(const std::string& tap, const Shape& shape,
                                     const PaddingMap& padding) const;
  std::vector<Candidate> candidates(const std::vector<RankPiece>& pieces, const Shape& shape,
                                    const PaddingMap& padding) const;
  void mark_guesses(const Candidate& chosen, const std::vector<RankPiece>& pieces, const Shape& shape,
                    const PaddingMap& padding, Assembly& assembly) const;
  Doubt doubt_about(const Candidate& chosen, const std::vector<RankPiece>& pieces, const Aligned& aligned,
                    const Shape& shape, StoredTaps& reference) const;

  Options options_;
  std::map<std::string, std::string> keys_;
  std::optional<std::set<std::string>> own_taps_;
};

// Trims and batches the reference's samples to match `piece`, whose assembled shape is `whole`. Fails unless
// each of the piece's samples has the tap, with shape `shape`.
std::optional<Array> expected_whole(const TapPiece& piece, const Shape& whole, const Shape& shape,
                                    StoredTaps& reference);

}  // namespace lockstep
