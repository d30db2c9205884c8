#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "cases/case.h"
#include "comm/run_group.h"
#include "inputs/subject.h"
#include "taps/announced_tap.h"

namespace lockstep {

// Tells all ranks of each other's pieces, a bounded amount at a time. Pieces are matched by name and first
// sample, so ranks need not give them in the same order.
class TapExchange final : public TapSink {
 public:
  // Called on every rank at once, with the same taps.
  using Receiver = std::function<void(std::vector<AnnouncedTap>)>;

  // `ranks_per_forward` is the team's size without `dp`.
  TapExchange(RunGroup& team, int ranks_per_forward, TapSelection selection, Receiver receiver,
              size_t budget_bytes = kTapBudgetBytes);

  // From the subject's names to those that taps are selected and received by.
  void rename(Renames rules) { renames_ = std::move(rules); }

  bool wants(std::string_view tap) const override;
  void add(TapPiece piece) override;
  void meet_peers() override;
  // Every rank calls this after each batch, even one that had no sample in it.
  void finish_batch();

 private:
  // Collective. Returns whether all ranks are done.
  bool exchange(bool done);
  void collect(AnnouncedTap::Piece piece, std::vector<AnnouncedTap>& complete);
  std::string name_of(std::string_view tap) const;
  void note_progress(const std::vector<Manifest>& manifests);
  void wait_for_slower_ranks();

  RunGroup& team_;
  size_t ranks_per_forward_;
  TapSelection selection_;
  Receiver receiver_;
  size_t budget_bytes_;
  std::vector<TapPiece> unsent_;
  size_t unsent_bytes_ = 0;
  Renames renames_;
  // How many pieces each rank has given in this batch, and the least of that in this rank's forward.
  std::vector<size_t> given_;
  size_t given_by_slowest_ = 0;
  // The sizes of this rank's pieces beyond that, which it has to hold on to.
  std::deque<size_t> lead_;
  size_t added_since_waiting_ = 0;
  // Taps that lack some rank's piece, oldest first.
  std::list<AnnouncedTap> waiting_;
  std::map<std::pair<int64_t, std::string>, decltype(waiting_)::iterator> waiting_by_name_;
};

}  // namespace lockstep
