#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <map>
#include <set>
#include "align/tap_matcher.h"
#include "compare/shard_map.h"
#include "gradients/gradient_judge.h"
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
class Judge final : public PieceSink, private TapMatcher::Sink {
 public:
  struct Options {
    Comparison::Options comparison;
    Layout layout;
    // Absent if the pieces declare their placements.
    std::optional<Aligner> aligner;
    // The number of samples in the warm-up request, or 0.
    int64_t warm_up_samples = 0;
    // For the padding of the warm-up request.
    std::optional<Aligner> warm_up_aligner;
    // False if the variant runs the reference's own code, and so lays a batch out as it does.
    bool may_change_layout = false;
    bool has_step = false;
  };

  // What a variant is compared with. `oracle` and `jitter` may be null.
  struct Sources {
    std::shared_ptr<StoredTaps> reference;
    std::shared_ptr<StoredTaps> oracle;
    std::shared_ptr<StoredTaps> jitter;
  };

  struct BatchRequest {
    Range samples;
    std::set<std::string> taps;
    bool is_warm_up = false;
    // True to see only how the batch is laid out: the padding is then as in the variant, and there is no
    // jitter.
    bool is_for_layout = false;
  };
  // Runs the reference on a whole batch, and returns the taps under the batch's first sample. The result has
  // no reference if that is not possible.
  using BatchReference = std::function<Sources(const BatchRequest&)>;

  // `writer` must outlive this object.
  Judge(Options options, Sources sources, TapWriter& writer, BatchReference batch_reference = {});

  void add(const std::vector<RankPiece>& pieces) override;
  // For a Python model. Returns false if the tap must be given to add() with its values.
  bool add_shards(const ShardedTap& tap);
  void add_warm_up(const std::vector<RankPiece>& pieces) override;
  Outcome finish(const RunNotes& notes) override;
  void commit() override;

  // With `backward`: call finish_backward() after each batch, and then add_parameter() for each group.
  void finish_backward(Range batch);
  void add_parameter(const ParameterGroup& group, Range batch) {
    gradients_.value().add_parameter(group, batch);
  }

  std::vector<TapRow> rows() const { return comparison_.rows(); }

  // Fixes the place of a tap that the reference lacks, so that all ranks order such taps alike.
  void announce(const std::string& tap) { comparison_.place_of(tap); }
  TapResult compare(const std::vector<RankPiece>& pieces);
  void accept(const TapResult& result) { comparison_.enter(result.rows); }
  // Calls `store` now, later or never, as the writer decides. `rank` is any rank of the tap's forward.
  void offer_to_store(const TapResult& result, int rank, std::function<void()> store);
  void store(const std::vector<RankPiece>& pieces, bool is_mapped);

 private:
  // A tap of a whole batch that awaits its reference, and its result against the samples' references.
  struct BatchTap {
    std::vector<RankPiece> pieces;
    Aligned aligned;
    JudgedRows rows;
    // For the result of a step under dp: the sum and the mean over all forwards of the batch.
    std::vector<RankPiece> reduced;
  };

  void add_by_position(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                       JudgedRows judged) override;
  void add_by_value(MatchedTap tap) override;
  bool add_loss_of_ranks(const std::vector<RankPiece>& pieces);
  bool add_by_sample(const std::vector<RankPiece>& pieces, const Aligned& aligned, bool differs);
  TapResult record(const Aligned& aligned, JudgedRows rows);
  void record_and_store(const std::vector<RankPiece>& pieces, const Aligned& aligned, JudgedRows rows);
  std::optional<JudgedRows> compare_with_batch(const BatchTap& tap, const Sources& batch, Range samples);
  std::optional<JudgedRows> match_all_ranks(const BatchTap& tap, const Sources& batch, Range samples);
  void compare_batch_taps(std::vector<BatchTap> taps);
  void reduce_step_results();
  void check_batch_layouts();
  void merge_warm_up(Outcome& outcome);
  std::function<void()> storing(const std::vector<RankPiece>& pieces, const Aligned& aligned, bool is_mapped);
  bool may_diverge_first(const JudgedRows& judged);

  int ranks_per_forward_;
  bool is_data_parallel_;
  std::optional<Aligner> aligner_;
  Sources sources_;
  BatchReference batch_reference_;
  TapWriter& writer_;
  Comparison comparison_;
  // For a Python model.
  std::optional<TapMatcher> matcher_;
  std::optional<GradientJudge> gradients_;
  ShardMapTable shard_maps_;
  // By first sample.
  std::map<int64_t, std::vector<BatchTap>> batch_taps_;
  std::set<std::string> whole_batch_taps_;
  bool may_change_layout_;
  bool has_step_;
  // The outputs of one forward whose samples agree, but in an arrangement that the stored reference cannot
  // confirm.
  std::vector<TapPiece> unconfirmed_layouts_;
  // The warm-up request is judged apart, and none of it is stored.
  TapWriter no_file_;
  std::unique_ptr<Judge> warm_up_;
  bool has_diverged_ = false;
  // Indices in the tap order: the first divergence so far, and the first whose placement is known.
  size_t first_ = SIZE_MAX;
  size_t first_known_ = SIZE_MAX;
};

// Returns the options for one cell. A run that repeats the reference must equal it bit for bit.
Judge::Options judge_options(const Case& test_case, const Cell& cell, bool repeats_reference);

}  // namespace lockstep
