#include "compare/declared_split.h"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

using Order = Spread::Order;
using RangeOf = Range (*)(int64_t, int64_t, int64_t);

// Splits as `chunk` and DTensor do: only the last parts may be shorter.
Range chunk_range(int64_t extent, int64_t parts, int64_t index) {
  const int64_t size = (extent + parts - 1) / parts;
  return {std::min(extent, index * size), std::min(extent, (index + 1) * size)};
}

// Neighbouring layout axes with the same order act as one.
struct SplitLevel {
  int64_t parts = 1;
  Order order = Order::contiguous;
};

std::vector<int64_t> part_of(const std::vector<int64_t>& positions, SplitLevel level, int64_t index,
                             RangeOf range_of) {
  std::vector<int64_t> part;
  const int64_t count = std::ssize(positions);
  const auto add = [&](Range range) {
    part.insert(part.end(), positions.begin() + range.begin, positions.begin() + range.end);
  };
  if (level.order == Order::striped) {
    for (int64_t i = index; i < count; i += level.parts) part.push_back(positions[i]);
  } else if (level.order == Order::zigzag) {
    add(range_of(count, 2 * level.parts, index));
    add(range_of(count, 2 * level.parts, (2 * level.parts) - 1 - index));
  } else {
    add(range_of(count, level.parts, index));
  }
  return part;
}

std::vector<Range> held_of(Range segment, const std::vector<SplitLevel>& levels, int64_t parts, int64_t part,
                           RangeOf range_of) {
  std::vector<int64_t> positions(segment.size());
  std::iota(positions.begin(), positions.end(), segment.begin);
  for (const SplitLevel& level : levels) {
    parts /= level.parts;
    positions = part_of(positions, level, part / parts % level.parts, range_of);
  }
  return consecutive_ranges(positions);
}

std::vector<std::vector<Range>> parts_of(const std::vector<Range>& segments,
                                         const std::vector<Range>& replicated,
                                         const std::vector<SplitLevel>& levels, int64_t parts,
                                         RangeOf range_of) {
  std::vector<std::vector<Range>> held(parts);
  for (int64_t part = 0; part < parts; ++part) {
    for (const Range& segment : segments) {
      const bool is_whole = std::ranges::count(replicated, segment) > 0;
      std::ranges::copy(is_whole ? std::vector{segment} : held_of(segment, levels, parts, part, range_of),
                        std::back_inserter(held[part]));
    }
  }
  return held;
}

std::vector<Range> segments_of(const Spread& spread, int64_t extent) {
  const int64_t total = std::reduce(spread.segments.begin(), spread.segments.end());
  std::vector<Range> segments;
  segments.reserve(spread.segments.size());
  for (const int64_t share : spread.segments)
    segments.push_back(Range{0, share * extent / total}.shifted(segments.empty() ? 0 : segments.back().end));
  return segments;
}

}  // namespace

bool has_declared_order(const std::vector<MeshAxis>& mesh, int axis) {
  return std::ranges::any_of(mesh, [&](const MeshAxis& each) {
    return each.shards(axis) &&
           (each.spread.order != Order::contiguous || !each.spread.replicated_segments.empty());
  });
}

std::optional<AxisSplit> as_declared_split(AxisSplit split, const std::vector<int64_t>& sizes,
                                           const std::vector<MeshAxis>& mesh) {
  std::vector<SplitLevel> levels;
  Spread segmented{.segments = {1}};
  for (const MeshAxis& each : mesh) {
    if (!each.shards(split.axis)) continue;
    if (levels.empty() || levels.back().order != each.spread.order) levels.push_back({1, each.spread.order});
    levels.back().parts *= each.degree;
    if (segmented.segments.size() == 1 && !each.spread.segments.empty()) segmented = each.spread;
  }
  if (!has_declared_order(mesh, split.axis)) {
    if (segmented.segments.size() == 1) return split;
    // Neighbouring ranks may share a part.
    levels = {{std::ssize(sizes)}};
  }
  const std::vector<Range> segments = segments_of(segmented, split.extent);
  if (split.has_filler || segments.back().end != split.extent) return std::nullopt;
  for (const int64_t index : segmented.replicated_segments) split.replicated.push_back(segments.at(index));
  for (const RangeOf range_of : {split_range, chunk_range}) {
    split.held = parts_of(segments, split.replicated, levels, std::ssize(sizes), range_of);
    if (std::ranges::equal(split.held, sizes, {}, total_size)) return split;
  }
  return std::nullopt;
}

}  // namespace lockstep
