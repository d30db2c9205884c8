#include "compare/candidates.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "compare/declared_split.h"

namespace lockstep {
namespace {

using Kind = Spread::Kind;

struct Parts {
  std::vector<size_t> part_of;
  std::vector<int64_t> sizes;
};
// Groups the ranks by their part of `axis`. Fails if two ranks with the same part differ in size.
std::optional<Parts> parts_along(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh,
                                 int axis) {
  Parts parts;
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    size_t part = 0;
    for (const MeshAxis& each : mesh) {
      if (each.shards(axis)) part = (part * each.degree) + each.index(rank);
    }
    const int64_t size = pieces[rank].piece.values.shape()[axis];
    if (part == parts.sizes.size()) parts.sizes.push_back(size);
    if (parts.sizes.at(part) != size) return std::nullopt;
    parts.part_of.push_back(part);
  }
  return parts;
}

// Concatenates the parts. `replicas` neighbouring ranks share each one, and anything past `extent` is filler.
AxisSplit contiguous_split(const Parts& parts, int axis, int64_t extent, size_t replicas) {
  AxisSplit split{axis, extent, parts.part_of};
  for (size_t& part : split.part_of) part /= replicas;
  int64_t start = 0;
  for (size_t part = 0; part < parts.sizes.size(); part += replicas) {
    split.held.push_back({{std::min(start, extent), std::min(start + parts.sizes[part], extent)}});
    start += parts.sizes[part];
  }
  split.has_filler = start > extent;
  return split;
}

std::vector<AxisSplit> possible_splits(const Parts& parts, int axis, int64_t extent) {
  const int64_t size = parts.sizes.front();
  const int64_t count = std::ssize(parts.sizes);
  const int64_t total = std::reduce(parts.sizes.begin(), parts.sizes.end());
  if (total == extent) return {contiguous_split(parts, axis, extent, 1)};
  if (total < extent || std::ranges::count(parts.sizes, size) != count) return {};
  std::vector<AxisSplit> splits;
  // Grouped-query attention with fewer key and value heads than ranks.
  if (size < extent && total % extent == 0 && count % (total / extent) == 0)
    splits.push_back(contiguous_split(parts, axis, extent, total / extent));
  // Filler up to a multiple of the rank count, seen either after the split or before it.
  const int64_t ranks = std::ssize(parts.part_of);
  if (count > 1 ? size < extent : size - extent < ranks && size % ranks == 0)
    splits.push_back(contiguous_split(parts, axis, extent, 1));
  return splits;
}

void expand_splits(const std::vector<RankPiece>& pieces, const Candidate& prefix, const Shape& shape,
                   int axis, std::vector<Candidate>& found) {
  if (axis == std::ssize(shape)) {
    found.push_back(prefix);
    return;
  }
  const std::optional<Parts> parts = parts_along(pieces, prefix.mesh, axis);
  if (!parts) return;
  const bool is_ordered = has_declared_order(prefix.mesh, axis);
  std::vector<AxisSplit> splits = possible_splits(*parts, axis, shape[axis]);
  if (is_ordered) splits.assign(1, {axis, shape[axis], parts->part_of});
  for (const AxisSplit& contiguous : splits) {
    std::vector<int64_t> sizes = parts->sizes;
    if (!is_ordered) sizes.resize(contiguous.held.size());
    const std::optional<AxisSplit> split = as_declared_split(contiguous, sizes, prefix.mesh);
    if (!split) continue;
    Candidate next = prefix;
    if (split->held.size() > 1 || split->has_filler) next.splits.push_back(*split);
    expand_splits(pieces, next, shape, axis + 1, found);
  }
}

void expand_spreads(const std::vector<RankPiece>& pieces, Candidate prefix, const Shape& shape,
                    std::vector<Candidate>& found) {
  const auto unknown =
      std::ranges::find(prefix.mesh, Kind::unknown, [](const MeshAxis& each) { return each.spread.kind; });
  if (unknown == prefix.mesh.end()) {
    expand_splits(pieces, prefix, shape, 0, found);
    return;
  }
  std::vector<Spread> spreads{{Kind::replicated}};
  for (int axis = 0; axis < std::ssize(shape); ++axis) spreads.push_back({Kind::shard, axis});
  if (epsilon_of(pieces.front().piece.values.dtype()) > 0) spreads.push_back({Kind::partial});
  for (const Spread& spread : spreads) {
    unknown->spread = spread;
    expand_spreads(pieces, prefix, shape, found);
  }
}

void add_up_partial_sums(const std::vector<MeshAxis>& mesh, std::vector<RankPiece>& pieces) {
  std::map<size_t, std::vector<size_t>> groups;
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    size_t first = rank;
    for (const MeshAxis& each : mesh) {
      if (each.spread.kind == Kind::partial) first -= static_cast<size_t>(each.index(rank)) * each.stride;
    }
    groups[first].push_back(rank);
  }
  for (const auto& [first, ranks] : groups) {
    if (ranks.size() == 1) continue;
    const Array total = sum_of(pieces, ranks);
    for (const size_t rank : ranks) pieces[rank].piece.values = total;
  }
}

// assemble() needs shards that are equal or disjoint, so the replicated ranges become a piece of their own.
std::vector<RankPiece> with_replicated_apart(const std::vector<RankPiece>& pieces, const AxisSplit& split) {
  std::vector<RankPiece> apart;
  for (const RankPiece& whole : pieces) {
    for (const bool is_replicated : {false, true}) {
      TapPiece& piece = apart.emplace_back(whole).piece;
      std::vector<Range>& held = std::ranges::find(piece.placement.shards, split.axis, &Shard::axis)->held;
      std::vector<Range> own;
      int64_t start = 0;
      for (const Range& range : std::exchange(held, {})) {
        start += range.size();
        if ((std::ranges::count(split.replicated, range) > 0) != is_replicated) continue;
        held.push_back(range);
        own.push_back({start - range.size(), start});
      }
      piece.values = piece.values.take(split.axis, own);
    }
  }
  return apart;
}

}  // namespace

std::vector<NamedAxis> forward_axes(const Layout& layout) {
  std::vector<NamedAxis> axes = layout.axes();
  std::erase_if(axes, [&](const NamedAxis& axis) {
    return axis.degree == 1 || (splits_batch(axis.name) && !layout.is_one_forward);
  });
  return axes;
}

std::optional<std::vector<MeshAxis>> grid_of(const std::vector<RankPiece>& pieces, const Layout& layout,
                                             const std::vector<NamedAxis>& axes) {
  std::set<int> ranks;
  for (const RankPiece& each : pieces) ranks.insert(each.rank);
  std::vector<MeshAxis> mesh;
  int covered = 1;
  for (const NamedAxis& axis : axes) {
    std::set<int> indices;
    for (const int rank : ranks) indices.insert(layout.index_along(axis.name, rank));
    const int degree = static_cast<int>(indices.size());
    covered *= degree;
    if (degree > 1) mesh.push_back({axis.name, degree, static_cast<int>(ranks.size()) / covered});
  }
  return covered == std::ssize(ranks) ? std::optional(mesh) : std::nullopt;
}

std::vector<std::vector<NamedAxis>> subsets_of(const std::vector<NamedAxis>& axes) {
  std::vector<std::vector<NamedAxis>> subsets(1);
  for (const NamedAxis& axis : axes) {
    for (size_t i = 0, count = subsets.size(); axis.degree > 1 && i < count; ++i) {
      subsets.push_back(subsets[i]);
      subsets.back().push_back(axis);
    }
  }
  std::ranges::stable_sort(subsets, {}, &std::vector<NamedAxis>::size);
  return subsets;
}

double ranks_along(const std::vector<NamedAxis>& axes) {
  double ranks = 1;
  for (const NamedAxis& axis : axes) ranks *= axis.degree;
  return ranks;
}

Array sum_of(const std::vector<RankPiece>& pieces, const std::vector<size_t>& indices) {
  const Array& first = pieces[indices.front()].piece.values;
  const DType wide = is_complex(first.dtype()) ? DType::complex128 : DType::float64;
  const Array total = Array::zeros(wide, first.shape());
  for (const size_t index : indices) {
    const Array widened = pieces[index].piece.values.cast(wide);
    std::ranges::transform(total.as<double>(), widened.as<double>(), total.as<double>().begin(), std::plus{});
  }
  return total.cast(first.dtype());
}

Assembly Candidate::assemble(std::vector<RankPiece> pieces) const {
  add_up_partial_sums(mesh, pieces);
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    TapPiece& piece = pieces[rank].piece;
    piece.placement = {sample_axis, {}, padded};
    for (const AxisSplit& split : splits) {
      const std::vector<Range>& own = split.held[split.part_of[rank]];
      if (split.has_filler) piece.values = piece.values.take(split.axis, {{0, total_size(own)}});
      piece.placement.shards.push_back({split.axis, split.extent, own});
    }
  }
  const auto overlapping =
      std::ranges::find_if(splits, [](const AxisSplit& each) { return !each.replicated.empty(); });
  if (overlapping == splits.end()) return lockstep::assemble(pieces);
  Assembly assembly = lockstep::assemble(with_replicated_apart(pieces, *overlapping));
  for (Version& version : assembly.versions) {
    const std::vector<RankRegion> parts = std::exchange(version.holders, {});
    for (size_t i = 0; i < pieces.size(); ++i) {
      // A rank holds this version only if both of its parts do.
      if (std::ranges::count(parts, pieces[i].rank, &RankRegion::rank) < 2) continue;
      version.holders.push_back(*std::ranges::find(parts, pieces[i].rank, &RankRegion::rank));
      version.holders.back().region[overlapping->axis] = overlapping->held[overlapping->part_of[i]];
    }
  }
  return assembly;
}

Assembly Candidate::outline(std::vector<RankPiece> pieces) const {
  if (std::ranges::any_of(mesh, [](const MeshAxis& each) { return each.spread.kind == Kind::partial; }))
    return {};
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    TapPiece& piece = pieces[rank].piece;
    piece.placement = {sample_axis, {}, padded};
    Shape shape = piece.values.shape();
    for (const AxisSplit& split : splits) {
      const std::vector<Range>& own = split.held[split.part_of[rank]];
      if (split.has_filler) shape[split.axis] = total_size(own);
      piece.placement.shards.push_back({split.axis, split.extent, own});
    }
    piece.values = Array(piece.values.dtype(), std::move(shape), nullptr);
  }
  return outline_of(pieces);
}

std::string Candidate::describe_mesh() const {
  std::vector<std::string> parts;
  for (const MeshAxis& each : mesh) {
    std::string how = each.spread.kind == Kind::partial ? "partial sum" : "replicated";
    for (const AxisSplit& split : splits) {
      if (each.shards(split.axis)) how = fmt::format("split on axis {}", split.axis);
    }
    parts.push_back(fmt::format("{}: {}", each.name, how));
  }
  for (const AxisSplit& split : splits) {
    if (split.has_filler) parts.push_back(fmt::format("filler at the end of axis {}", split.axis));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<Candidate> list_candidates(const std::vector<RankPiece>& pieces, const Candidate& known,
                                       const Shape& shape) {
  const auto is_compatible = [&](const RankPiece& each) {
    const Array& values = each.piece.values;
    return values.shape().size() == shape.size() && values.dtype() == pieces.front().piece.values.dtype();
  };
  const auto has_axis = [&](const MeshAxis& each) {
    const Spread& spread = each.spread;
    return spread.kind != Kind::shard || (spread.axis >= 0 && spread.axis < std::ssize(shape));
  };
  std::vector<Candidate> found;
  if (std::ranges::all_of(pieces, is_compatible) && std::ranges::all_of(known.mesh, has_axis))
    expand_spreads(pieces, known, shape, found);
  std::ranges::stable_partition(
      found, [](const Candidate& each) { return std::ranges::none_of(each.splits, &AxisSplit::has_filler); });
  return found;
}

Shape concatenated_shape(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh) {
  Shape shape = pieces.front().piece.values.shape();
  const auto has_same_ndim = [&](const RankPiece& each) {
    return each.piece.values.shape().size() == shape.size();
  };
  if (!std::ranges::all_of(pieces, has_same_ndim)) return shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto parts = parts_along(pieces, mesh, axis);
    if (!parts) continue;
    shape[axis] = std::reduce(parts->sizes.begin(), parts->sizes.end());
    const auto declared = std::ranges::find_if(mesh, [&](const MeshAxis& each) {
      return each.shards(axis) && !each.spread.replicated_segments.empty();
    });
    if (declared == mesh.end()) continue;
    const std::vector<int64_t>& shares = declared->spread.segments;
    const int64_t total = std::reduce(shares.begin(), shares.end());
    int64_t held = total;
    for (const int64_t index : declared->spread.replicated_segments)
      held += shares.at(index) * (std::ssize(parts->sizes) - 1);
    shape[axis] = shape[axis] * total / held;
  }
  return shape;
}

}  // namespace lockstep
