#include "compare/segments.h"

namespace lockstep {
namespace {

// With no limit, enough tiny segments could imitate many a wrong order.
constexpr int64_t kMostSegments = 16;

struct Sides {
  const std::vector<Signature>& joined;
  const std::vector<Signature>& expected;
  SignatureScale scale{expected};

  double distance(int64_t in_joined, int64_t in_expected) const {
    return scale.distance(joined[in_joined], expected[in_expected]);
  }
};

double misfit(const Cut& cut, const Sides& sides) {
  double total = 0;
  int64_t next = 0;
  for (const std::vector<Range>& ranges : cut.held) {
    for (const Range& range : ranges) {
      for (int64_t position = range.begin; position < range.end; ++position)
        total += sides.distance(next++, position);
    }
  }
  return total;
}

// Walks the reference, and stays with a part until the next part's next position is the closer one. Each
// round through the parts is a segment.
std::vector<int64_t> read_off(const Cut& cut, const Sides& sides) {
  std::vector<Range> left;
  left.reserve(cut.held.size());
  for (const std::vector<Range>& ranges : cut.held) left.push_back(ranges.front());
  std::vector<int64_t> segments{0};
  size_t part = 0;
  for (int64_t position = 0; position < cut.extent; ++position) {
    size_t next = (part + 1) % left.size();
    while (left[next].size() == 0) next = (next + 1) % left.size();
    if (left[part].size() == 0 ||
        sides.distance(left[next].begin, position) < sides.distance(left[part].begin, position)) {
      if (next < part) segments.push_back(0);
      part = next;
    }
    ++left[part].begin;
    ++segments.back();
  }
  return segments;
}

}  // namespace

std::optional<Cut> SegmentFinder::find(const Cut& cut, const std::vector<Signature>& joined,
                                       const std::vector<Signature>& expected) const {
  const Sides sides{joined, expected};
  std::vector<std::vector<int64_t>> candidates(fitted_.begin(), fitted_.end());
  for (const int64_t length : lengths_) {
    if (length <= 0 || length >= cut.extent) continue;
    candidates.push_back({length, cut.extent - length});
    candidates.push_back({cut.extent - length, length});
  }
  for (int64_t count = 2; count <= kMostSegments; ++count) candidates.emplace_back(count, cut.extent / count);
  candidates.push_back(read_off(cut, sides));

  std::optional<Cut> best;
  double to_beat = misfit(cut, sides) / 2;
  for (const std::vector<int64_t>& segments : candidates) {
    if (std::ssize(segments) > kMostSegments) continue;
    std::optional<Cut> candidate = cut.in_segments(segments);
    if (!candidate) continue;
    if (const double own = misfit(*candidate, sides); own < to_beat) {
      best = std::move(candidate);
      to_beat = own;
    }
  }
  return best;
}

}  // namespace lockstep
