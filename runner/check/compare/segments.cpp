#include "compare/segments.h"

namespace lockstep {
namespace {

// Without a limit, many tiny segments could match tokens that are in the wrong order.
constexpr int64_t kMaxSegments = 16;

struct SliceDistances {
  const std::vector<SliceStats>& joined;
  const std::vector<SliceStats>& expected;
  SliceMetric metric{expected};

  double distance(int64_t in_joined, int64_t in_expected) const {
    return metric.distance(joined[in_joined], expected[in_expected]);
  }
};

double total_distance(const AxisSplit& split, const SliceDistances& slices) {
  double total = 0;
  int64_t next = 0;
  for (const std::vector<Range>& ranges : split.held) {
    for (const Range& range : ranges) {
      for (int64_t position = range.begin; position < range.end; ++position)
        total += slices.distance(next++, position);
    }
  }
  return total;
}

// Walks along the reference, taking positions from one part until the next part matches better. Each cycle
// through the parts is one segment.
std::vector<int64_t> greedy_segments(const AxisSplit& split, const SliceDistances& slices) {
  std::vector<Range> remaining;
  remaining.reserve(split.held.size());
  for (const std::vector<Range>& ranges : split.held) remaining.push_back(ranges.front());
  std::vector<int64_t> segments{0};
  size_t part = 0;
  for (int64_t position = 0; position < split.extent; ++position) {
    size_t next = (part + 1) % remaining.size();
    while (remaining[next].size() == 0) next = (next + 1) % remaining.size();
    if (remaining[part].size() == 0 ||
        slices.distance(remaining[next].begin, position) < slices.distance(remaining[part].begin, position)) {
      if (next < part) segments.push_back(0);
      part = next;
    }
    ++remaining[part].begin;
    ++segments.back();
  }
  return segments;
}

}  // namespace

void SegmentFinder::add_hints(const std::vector<AxisSplit>& splits) {
  for (const AxisSplit& split : splits) {
    add_length_hint(split.extent);
    if (!split.segments.empty()) segment_hints_.insert(split.segments);
  }
}

std::optional<AxisSplit> SegmentFinder::find(const AxisSplit& split, const std::vector<SliceStats>& joined,
                                             const std::vector<SliceStats>& expected) const {
  const SliceDistances slices{joined, expected};
  std::vector<std::vector<int64_t>> candidates(segment_hints_.begin(), segment_hints_.end());
  for (const int64_t length : length_hints_) {
    if (length <= 0 || length >= split.extent) continue;
    candidates.push_back({length, split.extent - length});
    candidates.push_back({split.extent - length, length});
  }
  for (int64_t count = 2; count <= kMaxSegments; ++count)
    candidates.emplace_back(count, split.extent / count);
  candidates.push_back(greedy_segments(split, slices));

  std::optional<AxisSplit> best;
  double to_beat = total_distance(split, slices) / 2;
  for (const std::vector<int64_t>& segments : candidates) {
    if (std::ssize(segments) > kMaxSegments) continue;
    std::optional<AxisSplit> candidate = split.with_segments(segments);
    if (!candidate) continue;
    if (const double distance = total_distance(*candidate, slices); distance < to_beat) {
      best = std::move(candidate);
      to_beat = distance;
    }
  }
  return best;
}

}  // namespace lockstep
