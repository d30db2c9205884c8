#pragma once

#include <utility>
#include <vector>

#include "taps/announced_tap.h"

namespace lockstep {

// The taps that wait to be compared, and the rank that will compare each. Every rank keeps an identical
// queue.
class TapQueue {
 public:
  explicit TapQueue(int ranks) : loads_(ranks), held_(ranks) {}

  // Assigns each tap to the rank that will compare it, and drops duplicate replicas.
  void add(std::vector<AnnouncedTap> taps);
  // True once there is about one whole tap for each rank, or some rank holds two taps' worth.
  bool is_full() const;

  // In the order in which they were added.
  const std::vector<AnnouncedTap>& taps() const { return taps_; }
  const std::vector<int>& assignees() const { return assignees_; }
  std::vector<AnnouncedTap> release() && { return std::move(taps_); }

 private:
  int assign(AnnouncedTap& tap);

  std::vector<AnnouncedTap> taps_;
  std::vector<int> assignees_;
  // For each rank: the bytes that it will compare, and those that it holds until then.
  std::vector<size_t> loads_;
  std::vector<size_t> held_;
  size_t bytes_per_rank_ = kTapBudgetBytes;
};

}  // namespace lockstep
