#pragma once

#include <optional>
#include <set>
#include <vector>

#include "compare/candidates.h"
#include "compare/slice_stats.h"

namespace lockstep {

// Finds the segments of an axis whose sections are sharded separately, such as [text, image] or [gate, up].
class SegmentFinder {
 public:
  // Adds a likely segment length, such as the size of a dim.
  void add_length_hint(int64_t length) { length_hints_.insert(length); }
  // Remembers the splits of a tap that agreed, for later taps whose values a fault has changed.
  void add_hints(const std::vector<AxisSplit>& splits);

  // `joined` describes the pieces as concatenated by `split`, and `expected` the reference. Returns a
  // segmented split only if it halves the distance between the two.
  std::optional<AxisSplit> find(const AxisSplit& split, const std::vector<SliceStats>& joined,
                                const std::vector<SliceStats>& expected) const;

 private:
  std::set<int64_t> length_hints_;
  std::set<std::vector<int64_t>> segment_hints_;
};

}  // namespace lockstep
