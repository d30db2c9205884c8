#pragma once

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "results/storage_quota.h"

namespace lockstep {

// Says which forward a tap is of.
struct TapOrigin {
  // Any of that forward's ranks.
  int rank = 0;
  int64_t first_sample = 0;
};

// Chooses the taps that a variant keeps, as they come. `Tap` is whatever it takes to store one.
template <typename Tap>
class Window {
 public:
  Window(StorageQuota::Keep keep, const Layout& layout)
      : keep_(keep), ranks_per_forward_(layout.ranks_per_forward()), forwards_(layout.batch_shards()) {}

  // Returns the taps to store now: the nearest to the divergence first, in case the room runs out.
  // `may_be_first` is whether this one may turn out to be the first divergence.
  std::vector<Tap> offer(Tap tap, TapOrigin origin, bool is_output, bool may_be_first) {
    ++left_out_;
    std::vector<Tap> due;
    if (keep_ == StorageQuota::Keep::none) return due;
    Forward& forward = forward_of(origin);
    if (may_be_first) forward.to_go = 1 + kTapsAround;
    if (!keeps_a_window(keep_) || forward.to_go > 0 ||
        (keep_ == StorageQuota::Keep::output_and_around && is_output)) {
      due.push_back(std::move(tap));
    } else {
      if (std::ssize(forward.recent) == kTapsAround) forward.recent.pop_back();
      forward.recent.push_front(std::move(tap));
    }
    if (forward.to_go > 0) --forward.to_go;
    if (may_be_first) std::ranges::move(std::exchange(forward.recent, {}), std::back_inserter(due));
    left_out_ -= std::ssize(due);
    return due;
  }

  // After the last tap. Returns whether any was left out.
  bool close() {
    forwards_.clear();
    return left_out_ > 0;
  }

 private:
  struct Forward {
    int64_t first_sample = 0;
    int to_go = 0;
    // In case the next one diverges. The latest comes first.
    std::deque<Tap> recent;
  };

  Forward& forward_of(TapOrigin origin) {
    Forward& forward = forwards_.at(origin.rank / ranks_per_forward_);
    if (forward.first_sample != origin.first_sample) forward = {.first_sample = origin.first_sample};
    return forward;
  }

  StorageQuota::Keep keep_;
  int ranks_per_forward_;
  // Under dp several run at once, and their taps come mixed in no fixed way.
  std::vector<Forward> forwards_;
  int64_t left_out_ = 0;
};

}  // namespace lockstep
