#pragma once

#include <set>
#include <vector>

#include "align/tap_matcher.h"

namespace lockstep {

// Compares the gradients of the inputs, by position. Along each axis of the layout, one may be whole on every
// rank or a partial sum. That of an input which all samples share is a sum over the forwards of a batch.
class InputGradients {
 public:
  // The arguments must outlive this object.
  InputGradients(const Layout& layout, StoredTaps& reference, Comparison& comparison, TapMatcher::Sink& sink)
      : layout_(layout), reference_(reference), comparison_(comparison), sink_(sink) {}

  void add(const std::vector<RankPiece>& pieces);
  // Compares those of one batch. Each may equal the reference's, or be any of its forward's `scales` times
  // that.
  void flush(Range batch, const std::vector<std::set<double>>& scales);

 private:
  void report_missing(Range batch);
  void compare(const std::vector<RankPiece>& given, Range ranks, const std::set<double>& scales);

  const Layout& layout_;
  StoredTaps& reference_;
  Comparison& comparison_;
  TapMatcher::Sink& sink_;
  // By name.
  std::map<std::string, std::vector<RankPiece>> pieces_;
};

}  // namespace lockstep
