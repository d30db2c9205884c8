#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "align/known_maps.h"
#include "compare/aligner.h"

namespace lockstep {

// A module's pieces under one map.
struct ValueAlignment {
  TapMap map;
  // One for each reference.
  std::vector<JoinedTap> taps;
  // Of the references that the variant has rows of.
  Comparison::Fit fit;
  // The indices of those that agree and lack no row.
  std::set<size_t> agreeing;
  // The earlier tap's map that was used, or null if the map was found from these values.
  const TapMap* known = nullptr;
  // True if some channels match nothing, or more rows than the reference's padding accounts for.
  bool has_filler = false;
  // True if some required reference has no rows at all, and if some has only a part of them.
  bool lacks_taps = false;
  bool lacks_rows = false;
  // A map under which the tap would agree, by taking for filler what were real rows under `known`.
  std::optional<TapMap> with_filler;

  bool is_complete() const { return !lacks_taps && !lacks_rows; }
};

// Aligns the taps of one forward by value.
//
// It tries the maps of earlier taps first, and then looks the rows up. A map is remembered only if some call
// agrees under it, and only those calls' rows count as certain. So a tap that disagrees is measured under the
// last map of its extent.
class ValueAligner {
 public:
  // The arguments must outlive this object.
  ValueAligner(const Aligner& aligner, const Comparison& comparison)
      : aligner_(aligner), comparison_(comparison) {}

  // `pieces` are from any calls of one module. Returns an alignment that agrees if there is one, or else the
  // best guess, or nothing if the tensors cannot be lined up. Without `may_search`, only known maps are
  // tried.
  std::optional<ValueAlignment> align(const std::vector<RankPiece>& pieces,
                                      const std::vector<ReferenceTap>& references, bool may_search) const;
  // The ranks whose own rows are enough to make `references[index]` diverge, or else all that have pieces.
  std::vector<int> ranks_at_fault(const std::vector<RankPiece>& pieces,
                                  const std::vector<ReferenceTap>& references, const TapMap& map,
                                  size_t index) const;

  // These record that a tap agrees, or some calls of it do, and return whether its rows have moved.
  Move accept(const std::string& tap, const ValueAlignment& alignment, bool is_out_of_order);
  // `read` returns the tap's references, which are seldom needed.
  Move accept_regular(const std::vector<RankPiece>& pieces, const std::vector<TapRow>& rows,
                      const std::function<std::vector<ReferenceTap>()>& read);
  // As accept_regular(). Returns nothing, and records nothing, if only the values can tell.
  std::optional<Move> accept_shards(const ShardedTap& tap, const std::vector<TapRow>& rows);
  // Calls `agrees` with the tap as an earlier tap's map would place it, and records it if that returns true.
  // Returns nothing if no such map is known. `reference` is the shape of one sample.
  std::optional<bool> try_known_map(const ShardedTap& tap, const Shape& reference, const PaddingMap& padding,
                                    const std::function<bool(Aligned)>& agrees);
  // Lets later taps agree under a map that `tap` was refused, so that one doubt does not cost them all.
  void allow(const std::string& tap, const TapMap& map) { known_.add_moved(tap, map); }

 private:
  class Search;

  const Aligner& aligner_;
  const Comparison& comparison_;
  KnownMaps known_;
};

// The tap as one tensor that a single rank holds, for Comparison.
Assembly as_assembly(const JoinedTap& tap);

}  // namespace lockstep
