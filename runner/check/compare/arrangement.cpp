#include "compare/arrangement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep {
namespace {

using Kind = Spread::Kind;

bool splits(const MeshAxis& along, int axis) {
  return along.spread.kind == Kind::shard && along.spread.axis == axis;
}

// As `chunk` and DTensor cut: all parts but the last ones are equally long.
Range chunk_range(int64_t extent, int64_t parts, int64_t index) {
  const int64_t size = (extent + parts - 1) / parts;
  return {std::min(extent, index * size), std::min(extent, (index + 1) * size)};
}

// The parts of one axis and their sizes. Nothing if ranks that should hold the same part differ in size.
struct Parts {
  std::vector<size_t> part_of;
  std::vector<int64_t> sizes;
};
std::optional<Parts> parts_along(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh,
                                 int axis) {
  Parts parts;
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    size_t part = 0;
    for (const MeshAxis& along : mesh) {
      if (splits(along, axis)) part = (part * along.degree) + along.index(rank);
    }
    const int64_t size = pieces[rank].piece.values.shape()[axis];
    if (part == parts.sizes.size()) parts.sizes.push_back(size);
    if (parts.sizes.at(part) != size) return std::nullopt;
    parts.part_of.push_back(part);
  }
  return parts;
}

// Each part is held by `copies` neighbours, and what lies past `extent` is filler.
Cut end_to_end(const Parts& parts, int axis, int64_t extent, size_t copies) {
  Cut cut{axis, extent, parts.part_of};
  for (size_t& part : cut.part_of) part /= copies;
  int64_t start = 0;
  for (size_t part = 0; part < parts.sizes.size(); part += copies) {
    cut.held.push_back({{std::min(start, extent), std::min(start + parts.sizes[part], extent)}});
    start += parts.sizes[part];
  }
  cut.has_filler = start > extent;
  return cut;
}

std::vector<Cut> cuts_along(const Parts& parts, int axis, int64_t extent) {
  const int64_t size = parts.sizes.front();
  const int64_t count = std::ssize(parts.sizes);
  const int64_t total = std::reduce(parts.sizes.begin(), parts.sizes.end());
  if (total == extent) return {end_to_end(parts, axis, extent, 1)};
  if (total < extent || std::ranges::count(parts.sizes, size) != count) return {};
  std::vector<Cut> cuts;
  // Fewer key and value heads than ranks.
  if (size < extent && total % extent == 0 && count % (total / extent) == 0)
    cuts.push_back(end_to_end(parts, axis, extent, total / extent));
  // Filled up to a multiple of the ranks, and then split, or not yet.
  const int64_t ranks = std::ssize(parts.part_of);
  if (count > 1 ? size < extent : size - extent < ranks && size % ranks == 0)
    cuts.push_back(end_to_end(parts, axis, extent, 1));
  return cuts;
}

std::optional<Cut> with_known_segments(const Cut& cut, const std::vector<MeshAxis>& mesh) {
  for (const MeshAxis& along : mesh) {
    std::vector<int64_t> lengths = along.spread.segments;
    if (!splits(along, cut.axis) || lengths.empty()) continue;
    const int64_t total = std::reduce(lengths.begin(), lengths.end());
    for (int64_t& length : lengths) length = length * cut.extent / total;
    return cut.in_segments(lengths);
  }
  return cut;
}

void add_cuts(const std::vector<RankPiece>& pieces, const Arrangement& so_far, const Shape& shape, int axis,
              std::vector<Arrangement>& found) {
  if (axis == std::ssize(shape)) {
    found.push_back(so_far);
    return;
  }
  const std::optional<Parts> parts = parts_along(pieces, so_far.mesh, axis);
  if (!parts) return;
  for (const Cut& plain : cuts_along(*parts, axis, shape[axis])) {
    const std::optional<Cut> cut = with_known_segments(plain, so_far.mesh);
    if (!cut) continue;
    Arrangement next = so_far;
    if (cut->held.size() > 1 || cut->has_filler) next.cuts.push_back(*cut);
    add_cuts(pieces, next, shape, axis + 1, found);
  }
}

void add_spreads(const std::vector<RankPiece>& pieces, Arrangement so_far, const Shape& shape,
                 std::vector<Arrangement>& found) {
  const auto open =
      std::ranges::find(so_far.mesh, Kind::unknown, [](const MeshAxis& along) { return along.spread.kind; });
  if (open == so_far.mesh.end()) {
    add_cuts(pieces, so_far, shape, 0, found);
    return;
  }
  std::vector<Spread> spreads{{Kind::replicated}};
  for (int axis = 0; axis < std::ssize(shape); ++axis) spreads.push_back({Kind::shard, axis});
  if (epsilon_of(pieces.front().piece.values.dtype()) > 0) spreads.push_back({Kind::partial});
  for (const Spread& spread : spreads) {
    open->spread = spread;
    add_spreads(pieces, so_far, shape, found);
  }
}

Array sum_of(const std::vector<Array>& terms) {
  const DType dtype = terms.front().dtype();
  const DType wide = is_complex(dtype) ? DType::complex128 : DType::float64;
  const Array total = Array::zeros(wide, terms.front().shape());
  for (const Array& term : terms) {
    const Array widened = term.cast(wide);
    std::ranges::transform(total.as<double>(), widened.as<double>(), total.as<double>().begin(), std::plus{});
  }
  return total.cast(dtype);
}

void add_up_partial_sums(const std::vector<MeshAxis>& mesh, std::vector<RankPiece>& pieces) {
  std::map<size_t, std::vector<size_t>> groups;
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    size_t first = rank;
    for (const MeshAxis& along : mesh) {
      if (along.spread.kind == Kind::partial) first -= static_cast<size_t>(along.index(rank)) * along.stride;
    }
    groups[first].push_back(rank);
  }
  for (const auto& [first, ranks] : groups) {
    if (ranks.size() == 1) continue;
    std::vector<Array> terms;
    for (const size_t rank : ranks) terms.push_back(pieces[rank].piece.values);
    const Array total = sum_of(terms);
    for (const size_t rank : ranks) pieces[rank].piece.values = total;
  }
}

}  // namespace

std::optional<Cut> Cut::in_segments(const std::vector<int64_t>& lengths) const {
  if (has_filler || std::reduce(lengths.begin(), lengths.end()) != extent) return std::nullopt;
  for (const auto range_of : {split_range, chunk_range}) {
    Cut cut{axis, extent, part_of, {}, lengths.size() > 1 ? lengths : std::vector<int64_t>()};
    for (int64_t part = 0; part < std::ssize(held); ++part) {
      std::vector<Range> ranges;
      int64_t start = 0;
      for (const int64_t length : lengths) {
        ranges.push_back(range_of(length, std::ssize(held), part).shifted(start));
        start += length;
      }
      if (total_size(ranges) == total_size(held[part])) cut.held.push_back(std::move(ranges));
    }
    if (cut.held.size() == held.size()) return cut;
  }
  return std::nullopt;
}

std::vector<RankPiece> Arrangement::place(std::vector<RankPiece> pieces) const {
  add_up_partial_sums(mesh, pieces);
  for (size_t rank = 0; rank < pieces.size(); ++rank) {
    TapPiece& piece = pieces[rank].piece;
    piece.placement = {sample_axis, {}, padded};
    for (const Cut& cut : cuts) {
      const std::vector<Range>& own = cut.held[cut.part_of[rank]];
      if (cut.has_filler) piece.values = piece.values.take(cut.axis, {{0, total_size(own)}});
      piece.placement.shards.push_back({cut.axis, cut.extent, own});
    }
  }
  return pieces;
}

std::string Arrangement::describe_mesh() const {
  std::vector<std::string> parts;
  for (const MeshAxis& along : mesh) {
    std::string how = along.spread.kind == Kind::partial ? kPartialSum : "replicated";
    for (const Cut& cut : cuts) {
      if (!splits(along, cut.axis)) continue;
      how = fmt::format("split on axis {}", cut.axis);
      if (!cut.segments.empty()) how += fmt::format(" as {}", fmt::join(cut.segments, "+"));
    }
    parts.push_back(fmt::format("{}: {}", along.name, how));
  }
  for (const Cut& cut : cuts) {
    if (cut.has_filler) parts.push_back(fmt::format("filler at the end of axis {}", cut.axis));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<Arrangement> arrangements_of(const std::vector<RankPiece>& pieces, const Arrangement& known,
                                         const Shape& shape) {
  const auto is_alike = [&](const RankPiece& each) {
    const Array& values = each.piece.values;
    return values.shape().size() == shape.size() && values.dtype() == pieces.front().piece.values.dtype();
  };
  const auto has_axis = [&](const MeshAxis& along) {
    const auto& [kind, axis, segments] = along.spread;
    return kind != Kind::shard || (axis >= 0 && axis < std::ssize(shape));
  };
  std::vector<Arrangement> found;
  if (std::ranges::all_of(pieces, is_alike) && std::ranges::all_of(known.mesh, has_axis))
    add_spreads(pieces, known, shape, found);
  std::ranges::stable_partition(
      found, [](const Arrangement& each) { return std::ranges::none_of(each.cuts, &Cut::has_filler); });
  return found;
}

Shape plain_shape(const std::vector<RankPiece>& pieces, const std::vector<MeshAxis>& mesh) {
  Shape shape = pieces.front().piece.values.shape();
  const auto has_rank = [&](const RankPiece& each) {
    return each.piece.values.shape().size() == shape.size();
  };
  if (!std::ranges::all_of(pieces, has_rank)) return shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (const auto parts = parts_along(pieces, mesh, axis))
      shape[axis] = std::reduce(parts->sizes.begin(), parts->sizes.end());
  }
  return shape;
}

}  // namespace lockstep
