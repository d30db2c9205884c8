#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "comm/run_group.h"
#include "inputs/subject.h"
#include "taps/announced_tap.h"

namespace lockstep {

// Tells all ranks of a run about each other's tap pieces, and passes on each tap once its pieces are all
// there. Only labels are exchanged here; the receiver decides where the values go.
//
// Three constraints shape it:
// - Memory is bounded. A forward's taps can be many times the size of the model, so they cannot be gathered
//   at its end. The ranks exchange whenever about `budget_bytes` have been added.
// - An exchange is a collective in the middle of the model's own collectives, so a rank that stopped alone
//   would deadlock. The budget therefore counts the whole tap's size, which is equal on all ranks, and not
//   the size of the rank's piece. This requires a built-in model to make the same taps on every rank.
// - A Python model's ranks may make different taps, in different orders. Its worker is another process, so
//   the rank can exchange on a timer (meet_peers), and pieces are matched by name and first sample, not by
//   position. A rank with more than the budget of unmatched pieces pauses its worker while the slowest rank
//   catches up. It stops waiting after a second without progress, because that rank may be waiting for it.
//
// A tap that some ranks never make waits until the batch ends, unless pass_on_incomplete() is called.
class TapExchange final : public TapSink {
 public:
  // Called on every rank at once, with the same taps.
  using Receiver = std::function<void(std::vector<AnnouncedTap>)>;

  // `ranks_per_forward` is the group's size without `dp`.
  TapExchange(RunGroup& group, int ranks_per_forward, TapSelection selection, Receiver receiver,
              size_t budget_bytes = kTapBudgetBytes);

  // Renames the model's taps before they are selected and passed on.
  void rename(Renames rules) { renames_ = std::move(rules); }

  // Passes the oldest taps on with the pieces that they have, once too many bytes wait. The rest of a tap's
  // pieces may then follow separately. An output is never divided.
  void pass_on_incomplete() { passes_on_incomplete_ = true; }

  bool wants(std::string_view tap) const override;
  bool wants_all() const override { return selection_.kind == TapSelection::Kind::all; }
  void add(TapPiece piece) override;
  void meet_peers() override;
  // Every rank calls this after each batch, even one that had no sample in it.
  void finish_batch();

 private:
  // Collective. Returns true once all ranks are done.
  bool exchange(bool done);
  void collect(AnnouncedTap::Piece piece, std::vector<AnnouncedTap>& complete);
  void release_oldest(std::vector<AnnouncedTap>& due);
  std::string name_of(std::string_view tap) const;
  void note_progress(const std::vector<Manifest>& manifests);
  void wait_for_slower_ranks();

  RunGroup& group_;
  size_t ranks_per_forward_;
  TapSelection selection_;
  Receiver receiver_;
  size_t budget_bytes_;
  std::vector<TapPiece> unsent_;
  size_t unsent_bytes_ = 0;
  Renames renames_;
  // How many pieces each rank has announced in this batch, and the minimum of that in this rank's forward.
  std::vector<size_t> announced_;
  size_t announced_by_slowest_ = 0;
  // The sizes of this rank's pieces beyond that minimum, which it must keep.
  std::deque<size_t> unmatched_;
  size_t added_since_waiting_ = 0;
  // The slowest rank's count when it last failed to advance.
  std::optional<size_t> stalled_at_;
  bool passes_on_incomplete_ = false;
  size_t waiting_bytes_ = 0;
  // Taps that lack some rank's piece, oldest first.
  std::list<AnnouncedTap> waiting_;
  std::map<std::pair<int64_t, std::string>, decltype(waiting_)::iterator> waiting_by_name_;
};

}  // namespace lockstep
