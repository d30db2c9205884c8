#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "compare/shard_map.h"
#include "judge/piece_sink.h"
#include "judge/tap_writer.h"

namespace lockstep {

// The result of comparing one forward's tap with the reference.
struct TapResult {
  JudgedRows rows;
  // Present if the rows are mapped onto the reference.
  std::optional<ShardMap> shard_map;
};

// Compares a variant's tap pieces with its reference, and writes the variant's activation file. It serves
// built-in families and Python models, and uses neither MPI nor LibTorch.
//
// One process calls add() for each tap. Ranks that share the work each have a Judge, and call the steps of
// add() separately: one rank calls compare() for a tap and the others accept() its result, all call
// offer_to_store() in the same order, and the rank with the file calls store(). That needs declared
// placements, because what is inferred for one tap carries over to the next.
class Judge final : public PieceSink {
 public:
  struct Options {
    Comparison::Options comparison;
    int ranks_per_forward = 1;
    // Absent if the pieces declare their placements.
    std::optional<Aligner> aligner;
  };

  // `oracle` may be null where the rule needs none. `writer` must outlive this object.
  Judge(Options options, std::shared_ptr<StoredTaps> reference, std::shared_ptr<StoredTaps> oracle,
        TapWriter& writer);

  void add(const std::vector<RankPiece>& pieces) override;
  Outcome finish() override;
  void commit() override;

  // Fixes the place of a tap that the reference lacks, so that all ranks order such taps alike.
  void announce(const std::string& tap) { comparison_.place_of(tap); }
  TapResult compare(const std::vector<RankPiece>& pieces);
  void accept(const TapResult& result) { comparison_.enter(result.rows); }
  // Calls `store` now, later or never, as the writer decides. `rank` is any rank of the tap's forward.
  void offer_to_store(const TapResult& result, int rank, std::function<void()> store);
  void store(const std::vector<RankPiece>& pieces, bool is_mapped);

 private:
  TapResult compare(const Aligned& aligned);
  std::function<void()> storing(const std::vector<RankPiece>& pieces, const Aligned& aligned, bool is_mapped);
  bool may_diverge_first(const JudgedRows& judged);

  int ranks_per_forward_;
  std::optional<Aligner> aligner_;
  std::shared_ptr<StoredTaps> reference_;
  std::shared_ptr<StoredTaps> oracle_;
  TapWriter& writer_;
  Comparison comparison_;
  ShardMapTable shard_maps_;
  bool has_diverged_ = false;
  // Indices in the tap order: the first divergence so far, and the first whose placement is known.
  size_t first_ = SIZE_MAX;
  size_t first_known_ = SIZE_MAX;
};

// Returns the options for one cell. A run that repeats the reference must equal it bit for bit.
Judge::Options judge_options(const Case& test_case, const Cell& cell, bool repeats_reference);

}  // namespace lockstep
