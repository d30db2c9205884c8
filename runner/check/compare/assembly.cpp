#include "compare/assembly.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

// One region of the full tensor, with each distinct value that some ranks hold for it.
struct Tile {
  struct Replica {
    Array values;
    std::vector<int> ranks;
  };

  Region region;
  std::vector<Replica> replicas;
};

Region region_of(const TapPiece& piece) {
  Region region = whole_region(piece.values.shape());
  for (const Shard& shard : piece.placement.shards) region.at(shard.axis) = shard.held;
  return region;
}

bool overlap(const Region& a, const Region& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    const bool intersect = std::ranges::any_of(a[axis], [&](Range x) {
      return std::ranges::any_of(
          b[axis], [&](Range y) { return std::max(x.begin, y.begin) < std::min(x.end, y.end); });
    });
    if (!intersect) return false;
  }
  return true;
}

// Checks that the shard's ranges are disjoint, lie inside the axis, and add up to the piece's length.
bool is_valid_shard(const Shard& shard, const Shape& shape) {
  if (shard.axis < 0 || static_cast<size_t>(shard.axis) >= shape.size()) return false;
  std::vector<Range> ranges = shard.held;
  std::erase_if(ranges, [](Range range) { return range.size() == 0; });
  std::ranges::sort(ranges, {}, &Range::begin);
  int64_t previous_end = 0;
  for (const Range& range : ranges) {
    if (range.begin < previous_end || range.size() < 0) return false;
    previous_end = range.end;
  }
  return previous_end <= shard.extent && total_size(ranges) == shape[shard.axis];
}

// This function and the next return the problem, or "" if there is none.
std::string check_axes(const TapPiece& piece) {
  const Shape shape = whole_shape(piece);
  const auto extent = [&](int axis) { return axis >= 0 && axis < std::ssize(shape) ? shape[axis] : -1; };
  const std::optional<int> sample_axis = piece.placement.sample_axis;
  if (sample_axis && (extent(*sample_axis) < 0 || extent(*sample_axis) % piece.samples.size() != 0)) {
    return fmt::format("axis {} of {} does not hold {} samples", *sample_axis, to_string(shape),
                       piece.samples.size());
  }
  for (const PaddedAxis& padded : piece.placement.padded) {
    int64_t total = 0;
    for (const Segment& segment : padded.segments) total += segment.extent;
    if (padded.axis == sample_axis) total *= piece.samples.size();
    if (extent(padded.axis) != total) {
      return fmt::format("axis {} of {} is not the padded axis of {}", padded.axis, to_string(shape), total);
    }
  }
  return "";
}

std::string check_pieces(const std::vector<RankPiece>& pieces) {
  const TapPiece& first = pieces.front().piece;
  for (const auto& [rank, piece] : pieces) {
    const Shape& shape = piece.values.shape();
    if (!std::ranges::all_of(piece.placement.shards,
                             [&](const Shard& shard) { return is_valid_shard(shard, shape); })) {
      return fmt::format("rank {} has shape {}, which does not match its shard", rank, to_string(shape));
    }
    if (whole_shape(piece) != whole_shape(first) || piece.values.dtype() != first.values.dtype() ||
        piece.placement.sample_axis != first.placement.sample_axis ||
        piece.placement.padded != first.placement.padded) {
      return fmt::format("rank {} has part of {} {}, and rank {} of {} {}", pieces.front().rank,
                         name_of(first.values.dtype()), to_string(whole_shape(first)), rank,
                         name_of(piece.values.dtype()), to_string(whole_shape(piece)));
    }
  }
  return check_axes(first);
}

std::vector<Tile> tiles_of(const std::vector<RankPiece>& pieces) {
  std::vector<Tile> tiles;
  for (const auto& [rank, piece] : pieces) {
    const Array& values = piece.values;
    if (values.size() == 0) continue;
    const Region region = region_of(piece);
    auto tile = std::ranges::find(tiles, region, &Tile::region);
    if (tile == tiles.end()) tile = tiles.insert(tile, Tile{region});
    auto replica = std::ranges::find_if(tile->replicas,
                                        [&](const auto& seen) { return same_bits(seen.values, values); });
    if (replica == tile->replicas.end()) replica = tile->replicas.insert(replica, Tile::Replica{values});
    replica->ranks.push_back(rank);
  }
  return tiles;
}

bool cover_exactly_once(const std::vector<Tile>& tiles, const Shape& shape) {
  int64_t covered = 0;
  for (size_t i = 0; i < tiles.size(); ++i) {
    covered += tiles[i].replicas.front().values.size();
    for (size_t j = 0; j < i; ++j) {
      if (overlap(tiles[i].region, tiles[j].region)) return false;
    }
  }
  return covered == element_count(shape);
}

}  // namespace

Assembly assemble(const std::vector<RankPiece>& pieces) {
  if (std::string problem = check_pieces(pieces); !problem.empty()) return {{}, std::move(problem)};
  const TapPiece& first = pieces.front().piece;
  const Shape shape = whole_shape(first);
  const std::vector<Tile> tiles = tiles_of(pieces);
  if (!cover_exactly_once(tiles, shape)) {
    return {{}, fmt::format("the ranks' shards do not cover {} exactly once", to_string(shape))};
  }

  size_t versions = 1;
  for (const Tile& tile : tiles) versions = std::max(versions, tile.replicas.size());
  const bool unsharded = tiles.size() == 1 && tiles[0].region == whole_region(shape);
  Assembly assembly;
  for (size_t k = 0; k < versions; ++k) {
    Version version{unsharded ? tiles[0].replicas[k].values : Array(first.values.dtype(), shape)};
    for (const Tile& tile : tiles) {
      const Tile::Replica& replica = tile.replicas[std::min(k, tile.replicas.size() - 1)];
      if (!unsharded) put(replica.values, tile.region, version.whole);
      for (const int rank : replica.ranks) version.holders.push_back({rank, tile.region});
    }
    assembly.versions.push_back(std::move(version));
  }
  return assembly;
}

Assembly outline_of(const std::vector<RankPiece>& pieces) {
  if (std::string problem = check_pieces(pieces); !problem.empty()) return {{}, std::move(problem)};
  const TapPiece& first = pieces.front().piece;
  Version version{Array(first.values.dtype(), whole_shape(first), nullptr)};
  std::vector<Tile> tiles;
  for (const auto& [rank, piece] : pieces) {
    if (piece.values.size() == 0) continue;
    const Region& region = version.holders.emplace_back(RankRegion{rank, region_of(piece)}).region;
    if (std::ranges::count(tiles, region, &Tile::region) == 0) tiles.push_back({region, {{piece.values}}});
  }
  if (!cover_exactly_once(tiles, version.whole.shape())) return {};
  return {{std::move(version)}};
}

std::vector<RankPiece> placed_in(const std::vector<RankPiece>& pieces, const Placement& placement,
                                 const Shape& whole, const std::vector<RankRegion>& holders) {
  std::vector<RankPiece> placed;
  for (const auto& [rank, region] : holders) {
    Placement& own = placed.emplace_back(*std::ranges::find(pieces, rank, &RankPiece::rank)).piece.placement;
    own = {placement.sample_axis, {}, placement.padded};
    for (int axis = 0; axis < std::ssize(whole); ++axis)
      own.shards.push_back({axis, whole[axis], region[axis]});
  }
  return placed;
}

Assembly assemble_outline(const std::vector<RankPiece>& pieces, const Placement& placement,
                          const Version& outline) {
  std::vector<RankPiece> placed = placed_in(pieces, placement, outline.whole.shape(), outline.holders);
  for (auto& [rank, piece] : placed) {
    for (const Shard& shard : piece.placement.shards)
      piece.values = piece.values.take(shard.axis, {{0, total_size(shard.held)}});
  }
  return assemble(placed);
}

SampleView::SampleView(const Array& whole, const Placement& placement, int64_t count, int64_t index)
    : values_(whole) {
  if (const std::optional<int> axis = placement.sample_axis) {
    values_ = whole.take(*axis, {split_range(whole.shape()[*axis], count, index)});
  }
  Shape shape = values_.shape();
  Region kept = whole_region(shape);
  real_ = kept;
  for (const auto& [axis, segments] : placement.padded) {
    kept[axis].clear();
    real_[axis].clear();
    shape[axis] = 0;
    for (const Segment& segment : segments) {
      const int64_t length = segment.lengths.empty() ? segment.extent : segment.lengths.at(index);
      const int64_t size = segment.extent + segment.trimmed;
      kept[axis].push_back(segment.real_end(segment.extent, size).shifted(shape[axis]));
      real_[axis].push_back(segment.real_end(length, size).shifted(shape[axis]));
      shape[axis] += size;
    }
  }
  if (shape != values_.shape()) {
    Array full = Array::zeros(values_.dtype(), shape);
    put(values_, kept, full);
    values_ = full;
  }
}

Array SampleView::real_part(const Array& array) const {
  Array part = array;
  for (int axis = 0; axis < std::ssize(real_); ++axis) {
    if (total_size(real_[axis]) != array.shape()[axis]) part = part.take(axis, real_[axis]);
  }
  return part;
}

int64_t SampleView::padded_index(int64_t real_index) const {
  int64_t index = 0;
  int64_t stride = 1;
  for (size_t axis = real_.size(); axis-- > 0;) {
    const int64_t extent = total_size(real_[axis]);
    int64_t position = real_index % extent;
    real_index /= extent;
    for (const Range& range : real_[axis]) {
      if (position < range.size()) {
        index += (range.begin + position) * stride;
        break;
      }
      position -= range.size();
    }
    stride *= values_.shape()[axis];
  }
  return index;
}

}  // namespace lockstep
