#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "align/pending_taps.h"
#include "align/reference_calls.h"
#include "align/value_aligner.h"

namespace lockstep {

// A tap of the reference, compared under a map that was found by value.
struct MatchedTap {
  JudgedRows rows;
  std::optional<ShardMap> shard_map;
  // Its samples in the reference's shape, unless they lack rows.
  std::vector<TapPiece> samples;
  // The ranks' own pieces, if `samples` do not tell what they were.
  std::vector<RankPiece> pieces;
  // A rank and the first sample of its forward.
  int rank = 0;
  int64_t first_sample = 0;
};

// Decides which pieces of a Python model are compared with which taps of the reference.
//
// Most taps are replicas, contiguous shards or terms of a sum, from one call on every rank. The Aligner
// recognises those, and they are compared as they arrive. Any other tap waits, with all that follow it, until
// its forward has ended, because its rows may be spread over later calls and slower ranks. Then the taps are
// aligned by value in the reference's order: first each call alone, then all calls of a module together.
//
// A forward's taps can be many times the size of the model. So beyond `budget_bytes` the oldest tap is
// compared early if its rows are all there, and otherwise waits in a temporary file.
//
// The model's result is compared by position: whatever was misplaced on the way must diverge there.
class TapMatcher {
 public:
  // Takes the compared taps, and enters them in the Comparison.
  class Sink {
   public:
    virtual ~Sink() = default;
    // `rows` are the result of comparing `aligned`.
    virtual void add_by_position(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                                 JudgedRows rows) = 0;
    virtual void add_by_value(MatchedTap tap) = 0;
  };

  // The arguments must outlive this object.
  TapMatcher(const Aligner& aligner, StoredTaps& reference, Comparison& comparison, Sink& sink,
             std::filesystem::path temporary_folder = {}, size_t budget_bytes = size_t{32} << 20U);

  // Takes pieces of one call, in rank order. Those of the other ranks may come later or never.
  void add(const std::vector<RankPiece>& pieces);
  // Returns false if the tap must be given to add() with its values.
  bool add_shards(const ShardedTap& tap);
  // Compares all waiting taps. Call it after the last tap; a tap of another batch calls it too.
  void flush();
  // Before flush(): takes the maps that `other` had found when it was last flushed. A gradient that is wrong
  // can then be measured under the map of its module's result.
  void adopt_maps(TapMatcher& other) { value_aligners_ = std::exchange(other.flushed_aligners_, {}); }

 private:
  using Pieces = std::vector<RankPiece>;
  // A tap under the Aligner's best placement.
  struct Regular {
    Pieces pieces;
    Aligned aligned;
    std::optional<JudgedRows> rows;
    Comparison::Fit fit;
    bool is_padding_known = true;

    bool exists() const { return !aligned.assembly.versions.empty(); }
    bool allows(const ValueAlignment& found) const;
    void set_guessed() {
      aligned.assembly.doubt = Doubt::guessed;
      rows.reset();
    }
  };
  // Pieces under their best map.
  struct ByValue {
    Pieces pieces;
    std::vector<ReferenceTap> references;
    ValueAlignment alignment;
  };

  // Without `is_final`, these return false if more pieces could change the result.
  bool settle(PendingTaps::Tap& tap, bool is_final);
  bool settle_by_value(PendingTaps::Module& module, const Pieces& pieces, Regular& regular, bool is_final);
  bool settle_module(PendingTaps::Module& module, const Regular* regular, bool is_final);
  bool settle_by_position(Regular& regular);
  bool settle_sharded_result(const Regular& regular);
  void settle_equal_calls(const PendingTaps::Tap& tap);
  void settle_mismatch(Regular& regular, const std::optional<ByValue>& alone);

  void enter_batch_of(Range samples);
  void release_until(size_t bytes);
  bool may_skip_waiting(const ShardedTap& tap);
  Regular as_regular(const Pieces& pieces);
  std::optional<ByValue> by_value(const Pieces& pieces, std::vector<ReferenceTap> references, bool has_guess);
  std::optional<ByValue> all_calls_by_value(const PendingTaps::Module& module, bool is_final);
  void report_by_position(Regular& regular);
  void report_by_value(const ByValue& found, const Regular* regular);
  std::optional<ShardMap> shard_map_for(const ByValue& found, const std::string& tap) const;
  void check_rows_of_output(const ByValue& found);
  Move remember_map(const ByValue& found, const Regular* regular);
  Doubt doubt_about(const ValueAlignment& alignment, const Regular* regular) const;
  void add_sample(const ByValue& found, size_t index, const Move& move, MatchedTap& tap);

  bool are_called_alike(const PendingTaps::Module& module) const;
  bool stays_in_its_call(const Regular& regular, const std::optional<ByValue>& alone,
                         bool can_stand_alone) const;
  bool expects_mismatch(const std::string& tap) const;
  ValueAligner& value_aligner(Range samples);

  const Aligner& aligner_;
  StoredTaps& reference_;
  Comparison& comparison_;
  Sink& sink_;
  size_t budget_bytes_;
  ReferenceCalls calls_;
  int64_t batch_ = 0;
  PendingTaps pending_;
  // True once the waiting taps of this batch have exceeded the budget.
  bool is_over_budget_ = false;
  // By first sample.
  std::map<int64_t, ValueAligner> value_aligners_;
  std::map<int64_t, ValueAligner> flushed_aligners_;
  // How many large taps of this batch were searched in vain since one last agreed by value.
  int failed_searches_ = 0;
};

}  // namespace lockstep
