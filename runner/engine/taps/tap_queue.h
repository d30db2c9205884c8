#pragma once

#include <utility>
#include <vector>

#include "taps/announced_tap.h"

namespace lockstep {

// The taps that wait to be judged, and who is to judge each. Every rank keeps the same docket.
class TapQueue {
 public:
  explicit TapQueue(int ranks) : loads_(ranks), held_(ranks) {}

  // Gives each tap a juror, and leaves its equal pieces with one rank.
  void add(std::vector<AnnouncedTap> taps);
  // Whether there is about a whole tap for each rank, or some rank holds two.
  bool is_full() const;

  // In the order in which they were added.
  const std::vector<AnnouncedTap>& taps() const { return taps_; }
  const std::vector<int>& jurors() const { return jurors_; }
  std::vector<AnnouncedTap> release() && { return std::move(taps_); }

 private:
  int deal(AnnouncedTap& tap);

  std::vector<AnnouncedTap> taps_;
  std::vector<int> jurors_;
  // For each rank: the bytes that it is to judge, and those that it holds until then.
  std::vector<size_t> loads_;
  std::vector<size_t> held_;
  size_t share_ = kTapBudgetBytes;
};

}  // namespace lockstep
