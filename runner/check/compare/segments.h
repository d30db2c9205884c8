#pragma once

#include <optional>
#include <set>
#include <vector>

#include "compare/arrangement.h"
#include "compare/signature.h"

namespace lockstep {

// Finds the segments of an axis that each rank holds a part of: [text, image], [gate, up].
class SegmentFinder {
 public:
  // A length that a segment may well have: a dim, or an axis that was split elsewhere.
  void note_length(int64_t length) { lengths_.insert(length); }
  // Segments that fitted one tap. They help where a fault blurs another.
  void note_segments(const std::vector<int64_t>& segments) { fitted_.insert(segments); }

  // `joined` is of the parts laid end to end as `cut` has them, and `expected` is of the reference.
  // Nothing unless some segments fit clearly better than that.
  std::optional<Cut> find(const Cut& cut, const std::vector<Signature>& joined,
                          const std::vector<Signature>& expected) const;

 private:
  std::set<int64_t> lengths_;
  std::set<std::vector<int64_t>> fitted_;
};

}  // namespace lockstep
