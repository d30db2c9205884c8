#include "taps/tap_queue.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {

// The largest tap goes to the rank with the least to do, and so on.
void TapQueue::add(std::vector<AnnouncedTap> taps) {
  std::vector<std::pair<size_t, size_t>> by_size;
  for (AnnouncedTap& tap : taps) {
    by_size.emplace_back(tap.bytes(), taps_.size());
    share_ = std::max(share_, tap.label().whole_bytes());
    taps_.push_back(std::move(tap));
  }
  std::ranges::sort(by_size, std::greater{});
  jurors_.resize(taps_.size());
  for (const auto& [bytes, place] : by_size) jurors_[place] = deal(taps_[place]);
}

int TapQueue::deal(AnnouncedTap& tap) {
  constexpr size_t kCostOfAnyTap = 4096;
  // Rank 0 comes last, as it also stores.
  const auto least = std::ranges::min_element(loads_.rbegin(), loads_.rend());
  const int juror = static_cast<int>(loads_.rend() - least) - 1;
  *least += tap.bytes() + kCostOfAnyTap;

  const auto unfitness = [&](int rank) { return std::pair(rank != juror, held_[rank]); };
  std::map<PieceLabel::ReportSummary, int> keepers;
  for (const AnnouncedTap::Piece& piece : tap.pieces) {
    int& keeper = keepers.try_emplace(piece.label.digest, piece.rank).first->second;
    if (unfitness(piece.rank) < unfitness(keeper)) keeper = piece.rank;
  }
  for (AnnouncedTap::Piece& piece : tap.pieces) {
    piece.is_spare = piece.rank != keepers.at(piece.label.digest);
    if (piece.is_spare)
      piece.values = Array();
    else
      held_[piece.rank] += piece.label.bytes();
  }
  return juror;
}

bool TapQueue::is_full() const {
  return std::reduce(held_.begin(), held_.end()) >= share_ * held_.size() ||
         std::ranges::max(held_) >= 2 * share_;
}

}  // namespace lockstep
