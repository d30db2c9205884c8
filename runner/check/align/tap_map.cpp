#include "align/tap_map.h"

#include <algorithm>

namespace lockstep {
namespace {

// For each axis of the batch's tap: its position for each position of one piece.
class AxisPositions {
 public:
  AxisPositions(const TapMap& map, const ShardMap& batch)
      : map_(map),
        batch_(batch),
        rows_per_sample_(element_count(map.axis.row_shape(map.shapes.references.front().shape))) {}

  std::optional<Region> region_of(size_t piece) const {
    const Shape& shape = map_.shapes.pieces[piece].shape;
    const size_t channels = map_.axis.index_in(shape);
    std::vector<Indices> positions;
    for (const int64_t extent : shape) positions.emplace_back(extent, kUnmapped);
    if (channels < shape.size()) positions[channels] = map_.columns[piece];
    const RowMap::Piece& rows = map_.rows.pieces[piece];
    // Equal rows may be mapped onto each other, so they only fill what the others leave open.
    for (const bool is_certain : {true, false}) {
      for (int64_t own = 0; own < std::ssize(rows.rows); ++own) {
        if (rows.rows[own] == kUnmapped || rows.is_certain[own] != is_certain) continue;
        if (!note_row(shape, own, rows.rows[own], positions) && is_certain) return std::nullopt;
      }
    }
    Region region;
    for (Indices& axis : positions) {
      while (!axis.empty() && axis.back() == kUnmapped) axis.pop_back();
      if (std::ranges::count(axis, kUnmapped) > 0) return std::nullopt;
      region.push_back(consecutive_ranges(axis));
    }
    return region;
  }

 private:
  // The position after trimming, or kUnmapped if it was trimmed.
  int64_t trimmed(int axis, int64_t position) const {
    const auto padded = std::ranges::find(batch_.placement.padded, axis, &PaddedAxis::axis);
    if (padded == batch_.placement.padded.end()) return position;
    int64_t start = 0;
    for (const Segment& segment : padded->segments) {
      const Range kept = segment.real_end(segment.extent, segment.extent + segment.trimmed);
      if (kept.contains(position)) return start + position - kept.begin;
      position -= segment.extent + segment.trimmed;
      start += segment.extent;
    }
    return kUnmapped;
  }

  // False if the row contradicts `positions`.
  bool note_row(const Shape& shape, int64_t own, int64_t row, std::vector<Indices>& positions) const {
    const Shape& whole = map_.shapes.references.front().shape;
    const int64_t sample = row / rows_per_sample_;
    bool fits = true;
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      if (std::cmp_equal(axis, map_.axis.index_in(shape))) continue;
      int64_t position = trimmed(axis, row % whole[axis]);
      if (axis == batch_.placement.sample_axis && position != kUnmapped)
        position += sample * batch_.shape[axis] / batch_.samples.size();
      int64_t& known = positions[axis][own % shape[axis]];
      if (known == kUnmapped) known = position;
      fits = fits && (known == position || position == kUnmapped);
      own /= shape[axis];
      row /= whole[axis];
    }
    return fits;
  }

  const TapMap& map_;
  const ShardMap& batch_;
  int64_t rows_per_sample_;
};

std::optional<ShardMap> with_holders(ShardMap batch, const TapMap& map, const Layout& layout) {
  for (size_t i = 0; i < map.shapes.pieces.size(); ++i) {
    const int rank = map.shapes.pieces[i].rank;
    const std::optional<Region> region = AxisPositions(map, batch).region_of(i);
    if (!region) return std::nullopt;
    if (std::ranges::none_of(*region, &std::vector<Range>::empty)) batch.holders.push_back({rank, *region});
    if (std::ranges::any_of(map.summed, [&](const auto& axis) { return layout.index_along(axis, rank) > 0; }))
      batch.later_terms.push_back(rank);
  }
  // Equal rows may have been mapped onto each other, and then some position has no holder.
  for (size_t axis = 0; axis < batch.shape.size(); ++axis) {
    std::vector<bool> is_held(batch.shape[axis]);
    for (const RankRegion& holder : batch.holders) {
      for (const Range& range : holder.region[axis])
        std::fill_n(is_held.begin() + range.begin, range.size(), true);
    }
    const bool is_padded =
        std::ranges::count(batch.placement.padded, static_cast<int>(axis), &PaddedAxis::axis) > 0;
    if (!is_padded && std::ranges::count(is_held, false) > 0) return std::nullopt;
  }
  return batch;
}

}  // namespace

TapShapes TapShapes::rows(ChannelAxis axis, bool flat) const {
  TapShapes result = *this;
  const auto reduce = [&](auto& entries) {
    const int first = entries.front().call;
    for (auto& entry : entries) {
      entry.call -= first;
      entry.shape = axis.row_shape(entry.shape);
      if (flat) entry.shape = {element_count(entry.shape)};
    }
  };
  reduce(result.pieces);
  reduce(result.references);
  return result;
}

bool TapShapes::has_all_channels(ChannelAxis axis) const {
  return std::ranges::all_of(pieces, [&](const Piece& piece) {
    return axis.width(piece.shape) == axis.width(references.front().shape);
  });
}

Indices TapMap::reference_starts() const {
  Indices starts{0};
  for (const TapShapes::Reference& reference : shapes.references)
    starts.push_back(starts.back() + element_count(axis.row_shape(reference.shape)));
  return starts;
}

int64_t TapMap::unmapped_rows() const {
  int64_t count = 0;
  for (const RowMap::Piece& piece : rows.pieces) count += std::ranges::count(piece.rows, kUnmapped);
  return count;
}

bool TapMap::uses_call(int call) const {
  bool is_empty = true;
  for (size_t i = 0; i < rows.pieces.size(); ++i) {
    if (shapes.pieces[i].call != call) continue;
    is_empty = false;
    if (std::ranges::max(rows.pieces[i].rows) != kUnmapped) return true;
  }
  return is_empty;
}

std::optional<ShardMap> shard_map_of(const TapMap& map, const TapPiece& batch, const Layout& layout) {
  const auto& [pieces, references] = map.shapes;
  const TapShapes::Reference& first = references.front();
  const auto is_like_first = [&](const auto& each) {
    return each.call == first.call && each.shape == first.shape;
  };
  const auto has_its_axes = [&](const auto& each) {
    return each.call == first.call && each.shape.size() == first.shape.size();
  };
  if (std::ssize(references) != batch.samples.size() || !std::ranges::all_of(references, is_like_first) ||
      !std::ranges::all_of(pieces, has_its_axes))
    return std::nullopt;
  ShardMap one_sample{batch.samples, first.shape, batch.placement};
  for (const auto& [axis, segments] : batch.placement.padded) {
    for (const Segment& segment : segments) one_sample.shape[axis] -= segment.trimmed;
  }
  if (batch.samples.size() == 1) return with_holders(one_sample, map, layout);
  for (int axis = 0; axis < std::ssize(first.shape); ++axis) {
    if (std::cmp_equal(axis, map.axis.index_in(first.shape))) continue;
    ShardMap stacked = one_sample;
    stacked.placement.sample_axis = axis;
    stacked.shape[axis] *= batch.samples.size();
    if (std::optional<ShardMap> found = with_holders(stacked, map, layout)) return found;
  }
  return std::nullopt;
}

}  // namespace lockstep
