#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "judge/judge.h"
#include "taps/announced_tap.h"

namespace lockstep {

// Keeps a Python variant's large taps on the ranks that computed them, while rank 0 judges them (see
// compare/sharded_tap.h). Rank 0 sends commands, and the others answer them until it says that it is done.
//
// A tap that passed may still be stored, if one of the next diverges. So the ranks keep each tap for as long
// as the Judge holds its ShardedTap::fetch, which it may call only within add() or serve().
class ShardServer {
 public:
  // `open` is called when this rank first needs the stored runs.
  ShardServer(RunGroup& group, std::function<Judge::Sources()> open)
      : group_(group), open_(std::move(open)) {}

  const Judge::Sources& sources();

  // These are collective. Only rank 0 has a `judge`, and calls `work`.
  void add(std::vector<AnnouncedTap> taps, Judge* judge);
  void serve(const std::function<void()>& work);
  // Brings the kept taps to rank 0, so that the Judge can be used without the other ranks.
  void fetch_kept();

  // Writes to the rank's log how many bytes it has measured and received.
  void log_totals() const;

 private:
  using Pieces = std::vector<RankPiece>;
  struct Kept {
    AnnouncedTap tap;
    // On rank 0: shared with the Judge, and set once the values have arrived.
    std::shared_ptr<std::optional<Pieces>> fetched = std::make_shared<std::optional<Pieces>>();
  };

  void judge_all(uint64_t first, Judge& judge);
  ShardedTap as_sharded(uint64_t number);
  ShardCommand share_command(const ShardCommand& command);
  void answer_commands();
  void keep_only(const std::vector<uint64_t>& numbers);
  void fetch(const std::vector<uint64_t>& numbers);
  void deliver_kept(const std::vector<uint64_t>& numbers);
  PassSums measure_on_all(uint64_t number, const ShardRequest& request);
  // Returns "" if this rank cannot read the stored runs.
  std::string measure_own(uint64_t number, const ShardRequest& request);
  const Array& stored(const ShardRequest& request, Operand operand);

  RunGroup& group_;
  std::function<Judge::Sources()> open_;
  std::optional<Judge::Sources> sources_;
  uint64_t count_ = 0;
  // By their number among the taps of the run.
  std::map<uint64_t, Kept> kept_;
  // The stored tensors of the latest tap and sample, which the next pass will read too.
  std::optional<std::pair<uint64_t, int64_t>> mapped_for_;
  std::map<Operand, Array> mapped_;
  size_t measured_bytes_ = 0;
  size_t received_bytes_ = 0;
  size_t sent_sums_bytes_ = 0;
  double measuring_seconds_ = 0;
};

}  // namespace lockstep
