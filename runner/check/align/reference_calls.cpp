#include "align/reference_calls.h"

#include <algorithm>

#include "core/tap_key.h"

namespace lockstep {

std::string first_call_of(const std::string& tap) {
  TapKey key = TapKey::parse(tap);
  key.call = 1;
  return key.name();
}

ReferenceCalls::ReferenceCalls(StoredTaps& reference, const Aligner& aligner, const Comparison& comparison)
    : reference_(reference), aligner_(aligner), comparison_(comparison) {
  for (const std::string& tap : reference.order()) names_[first_call_of(tap)].push_back(tap);
  for (auto& [first, calls] : names_)
    std::ranges::sort(calls, {}, [](const std::string& tap) { return TapKey::parse(tap).call; });
}

const std::vector<std::string>& ReferenceCalls::names(const std::string& tap) const {
  static const std::vector<std::string> none;
  const auto found = names_.find(first_call_of(tap));
  return found == names_.end() ? none : found->second;
}

std::vector<ReferenceTap> ReferenceCalls::read(const std::string& tap, Range samples) const {
  std::vector<ReferenceTap> references;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    std::optional<Array> values = reference_.tap(sample, tap);
    if (!values) continue;
    TapPiece piece{tap, {sample, sample + 1}, {}, std::move(*values)};
    piece.placement.padded = aligner_.untrimmed_axes_of(piece, reference_.padding());
    references.push_back({std::move(piece), comparison_.has_row(tap, {sample, sample + 1})});
  }
  return references;
}

std::vector<ReferenceTap> ReferenceCalls::read_all(const TapPiece& piece, size_t max_bytes,
                                                   bool all_uncompared) const {
  const std::vector<std::string>& calls = names(piece.name);
  std::vector<std::vector<ReferenceTap>> by_call(calls.size());
  size_t bytes = 0;
  for (const bool is_compared : {false, true}) {
    for (size_t i = 0; i < calls.size() && (bytes < max_bytes || (all_uncompared && !is_compared)); ++i) {
      if (comparison_.has_row(calls[i], {piece.samples.end - 1, piece.samples.end}) != is_compared) continue;
      by_call[i] = read(calls[i], piece.samples);
      for (const ReferenceTap& each : by_call[i]) bytes += each.piece.values.bytes().size();
    }
  }
  std::vector<ReferenceTap> references;
  for (std::vector<ReferenceTap>& call : by_call) std::ranges::move(call, std::back_inserter(references));
  return references;
}

}  // namespace lockstep
