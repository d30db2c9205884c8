#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "cases/case.h"
#include "comm/team.h"
#include "compare/align.h"
#include "execute/manifest.h"
#include "subjects/subject.h"

namespace lockstep {

// Streams the ranks' pieces to the team's rank 0, a bounded amount at a time. Pieces are matched by name
// and first sample, so ranks need not give them in the same order.
class TapExchange final : public TapSink {
 public:
  // Called on rank 0 with the pieces of one tap of one forward: one from each of its ranks, or fewer if
  // the forward ended without the rest.
  using Receiver = std::function<void(const std::vector<RankPiece>&)>;

  // `ranks_per_forward` is the team's size without `dp`.
  TapExchange(Team& team, int ranks_per_forward, TapSelection selection, Receiver receiver,
              size_t budget_bytes = kBudgetBytes);

  // From the subject's names to those that taps are selected and received by.
  void rename(Renames rules) { renames_ = std::move(rules); }

  bool wants(std::string_view tap) const override;
  void add(TapPiece piece) override;
  void meet_peers() override;
  // Every rank calls this after each batch, even one that had no sample in it.
  void finish_batch();

 private:
  static constexpr size_t kBudgetBytes = size_t{16} << 20U;

  // Collective. Returns whether all ranks are done.
  bool exchange(bool done);
  void collect(RankPiece piece);
  std::string name_of(std::string_view tap) const;
  void note_progress(const std::vector<Manifest>& manifests);
  void wait_for_slower_ranks();

  Team& team_;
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
  // The sizes of this rank's pieces beyond that, which rank 0 has to hold on to.
  std::deque<size_t> lead_;
  size_t added_since_waiting_ = 0;
  // On rank 0: taps that lack some rank's piece, oldest first.
  std::list<std::vector<RankPiece>> waiting_;
  std::map<std::pair<int64_t, std::string>, decltype(waiting_)::iterator> waiting_by_name_;
};

}  // namespace lockstep
