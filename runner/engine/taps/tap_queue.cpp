#include "taps/tap_queue.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {

// Largest tap first, each to the rank with the least work.
void TapQueue::add(std::vector<AnnouncedTap> taps) {
  std::vector<std::pair<size_t, size_t>> by_size;
  for (AnnouncedTap& tap : taps) {
    by_size.emplace_back(tap.bytes(), taps_.size());
    bytes_per_rank_ = std::max(bytes_per_rank_, tap.label().whole_bytes());
    taps_.push_back(std::move(tap));
  }
  std::ranges::sort(by_size, std::greater{});
  assignees_.resize(taps_.size());
  for (const auto& [bytes, place] : by_size) assignees_[place] = assign(taps_[place]);
}

int TapQueue::assign(AnnouncedTap& tap) {
  constexpr size_t kCostOfAnyTap = 4096;
  // On a tie rank 0 comes last, because it also writes the file.
  const auto least = std::ranges::min_element(loads_.rbegin(), loads_.rend());
  const int assignee = static_cast<int>(loads_.rend() - least) - 1;
  *least += tap.bytes() + kCostOfAnyTap;

  const auto cost = [&](int rank) { return std::pair(rank != assignee, held_[rank]); };
  std::map<std::optional<PieceLabel::Hash>, int> keepers;
  for (const AnnouncedTap::Piece& piece : tap.pieces) {
    int& keeper = keepers.try_emplace(piece.label.hash, piece.rank).first->second;
    if (cost(piece.rank) < cost(keeper)) keeper = piece.rank;
  }
  for (AnnouncedTap::Piece& piece : tap.pieces) {
    piece.is_duplicate = piece.rank != keepers.at(piece.label.hash);
    if (piece.is_duplicate)
      piece.values = Array();
    else
      held_[piece.rank] += piece.label.bytes();
  }
  return assignee;
}

bool TapQueue::is_full() const {
  return std::reduce(held_.begin(), held_.end()) >= bytes_per_rank_ * held_.size() ||
         std::ranges::max(held_) >= 2 * bytes_per_rank_;
}

}  // namespace lockstep
