#pragma once

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "results/storage_quota.h"

namespace lockstep {

// Identifies the forward that a tap belongs to.
struct TapOrigin {
  // Any of that forward's ranks.
  int rank = 0;
  int64_t first_sample = 0;
};

// Chooses which of a variant's taps to store as they arrive: all, none, or kTapsAround on each side of the
// first divergence. `Tap` is whatever the caller needs to store one.
template <typename Tap>
class Window {
 public:
  Window(StorageQuota::Keep keep, const Layout& layout)
      : keep_(keep), ranks_per_forward_(layout.ranks_per_forward()), forwards_(layout.batch_shards()) {}

  // Returns the taps to store now, those nearest to the divergence first in case the quota runs out.
  // `may_be_first` says that this tap may turn out to be the first divergence.
  std::vector<Tap> offer(Tap tap, TapOrigin origin, bool is_output, bool may_be_first) {
    ++dropped_;
    std::vector<Tap> due;
    if (keep_ == StorageQuota::Keep::none) return due;

    Forward& forward = forward_of(origin);
    if (may_be_first) forward.still_to_store = 1 + kTapsAround;
    if (!keeps_a_window(keep_) || forward.still_to_store > 0 ||
        (keep_ == StorageQuota::Keep::output_and_around && is_output)) {
      due.push_back(std::move(tap));
    } else {
      if (std::ssize(forward.recent) == kTapsAround) forward.recent.pop_back();
      forward.recent.push_front(std::move(tap));
    }
    if (forward.still_to_store > 0) --forward.still_to_store;
    if (may_be_first) std::ranges::move(std::exchange(forward.recent, {}), std::back_inserter(due));
    dropped_ -= std::ssize(due);
    return due;
  }

  // Call after the last tap. Returns true if any tap was dropped.
  bool close() {
    forwards_.clear();
    return dropped_ > 0;
  }

 private:
  struct Forward {
    int64_t first_sample = 0;
    int still_to_store = 0;
    // Kept in case the next tap diverges. The latest comes first.
    std::deque<Tap> recent;
  };

  Forward& forward_of(TapOrigin origin) {
    Forward& forward = forwards_.at(origin.rank / ranks_per_forward_);
    if (forward.first_sample != origin.first_sample) forward = {.first_sample = origin.first_sample};
    return forward;
  }

  StorageQuota::Keep keep_;
  int ranks_per_forward_;
  // Under dp several forwards run at once, and their taps arrive interleaved in no fixed order.
  std::vector<Forward> forwards_;
  int64_t dropped_ = 0;
};

}  // namespace lockstep
