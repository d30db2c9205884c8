#pragma once

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "store/permit.h"

namespace lockstep {

// Chooses the taps that a variant keeps, as they come. `Tap` is whatever it takes to store one.
template <typename Tap>
class Window {
 public:
  // Under dp, each tap comes once for each forward.
  Window(Permit::Keep keep, int dp) : keep_(keep), around_(kTapsAround * dp) {}

  // Returns the taps to store now: the nearest to the divergence first, in case the room runs out.
  // `may_be_first` is whether this one may turn out to be the first divergence.
  std::vector<Tap> offer(Tap tap, bool is_output, bool may_be_first) {
    ++left_out_;
    std::vector<Tap> due;
    if (keep_ == Permit::Keep::none) return due;
    if (may_be_first) to_go_ = 1 + around_;
    if (!keeps_a_window(keep_) || to_go_ > 0 || (keep_ == Permit::Keep::output_and_around && is_output)) {
      due.push_back(std::move(tap));
    } else {
      if (std::ssize(recent_) == around_) recent_.pop_back();
      recent_.push_front(std::move(tap));
    }
    if (to_go_ > 0) --to_go_;
    if (may_be_first) std::ranges::move(std::exchange(recent_, {}), std::back_inserter(due));
    left_out_ -= std::ssize(due);
    return due;
  }

  // After the last tap. Returns whether any was left out.
  bool close() {
    recent_.clear();
    return left_out_ > 0;
  }

 private:
  Permit::Keep keep_;
  int around_;
  int to_go_ = 0;
  int64_t left_out_ = 0;
  // In case the next one diverges. The latest comes first.
  std::deque<Tap> recent_;
};

}  // namespace lockstep
