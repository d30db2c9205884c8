#include "align/weight_map.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <unordered_map>

#include "compare/array_math.h"
#include "compare/candidates.h"
#include "core/checksum.h"
#include "core/split_mix.h"

namespace lockstep {
namespace {

using View = WeightMap::View;
using Part = WeightMap::Part;

Array seen_as(View view, const Array& values) {
  if (view == View::flat) return values.reshaped({values.size()});
  if (view == View::same || values.shape().size() != 2) return values;
  const int64_t rows = values.shape()[0];
  const int64_t columns = values.shape()[1];
  const Array result(values.dtype(), {columns, rows});
  const size_t size = size_of(values.dtype());
  const std::byte* source = values.bytes().data();
  std::byte* target = result.bytes().data();
  for (int64_t i = 0; i < rows * columns; ++i)
    std::memcpy(target + (((i % columns * rows) + (i / columns)) * size), source + (i * size), size);
  return result;
}

std::vector<uint64_t> slice_hashes(const Array& values, int axis) {
  const Shape& shape = values.shape();
  const size_t inner = element_count({shape.begin() + axis + 1, shape.end()}) * size_of(values.dtype());
  const std::span<const std::byte> bytes = values.bytes();
  std::vector<uint64_t> hashes(shape[axis]);
  for (size_t i = 0; i * inner < bytes.size(); ++i) {
    uint64_t& hash = hashes[i % hashes.size()];
    hash = split_mix::mix(hash + checksum(bytes.subspan(i * inner, inner)));
  }
  return hashes;
}

// Finds the piece's slices along `axis` among the reference's, in any order.
std::optional<Part> find_slices(const Array& piece, const Array& reference, int axis) {
  const std::vector<uint64_t> own = slice_hashes(piece, axis);
  const std::vector<uint64_t> theirs = slice_hashes(reference, axis);
  std::unordered_map<uint64_t, std::vector<int64_t>> places;
  for (int64_t i = 0; i < std::ssize(theirs); ++i) places[theirs[i]].push_back(i);
  // A single number may be found by chance, above all among those of other parameters.
  const bool is_vector = reference.size() == std::ssize(theirs);
  const int64_t shortest =
      is_vector && (is_half(reference.dtype()) || piece.size() > reference.size()) ? 2 : 1;
  std::vector<bool> is_taken(theirs.size());
  Part part{whole_region(piece.shape()), whole_region(reference.shape())};
  part.kept[axis].clear();
  part.region[axis].clear();
  for (int64_t start = 0; start < std::ssize(own);) {
    Range best;
    for (const int64_t place : places[own[start]]) {
      int64_t length = 0;
      while (start + length < std::ssize(own) && place + length < std::ssize(theirs) &&
             !is_taken[place + length] && own[start + length] == theirs[place + length])
        ++length;
      if (length > best.size()) best = {place, place + length};
    }
    if (best.size() >= shortest) {
      std::fill_n(is_taken.begin() + best.begin, best.size(), true);
      part.kept[axis].push_back({start, start + best.size()});
      part.region[axis].push_back(best);
    }
    start += std::max<int64_t>(best.size(), 1);
  }
  return part.kept[axis].empty() ? std::nullopt : std::optional(part);
}

std::optional<Part> find_along_one_axis(const Array& piece, const Array& reference) {
  for (int axis = 0; piece.shape().size() == reference.shape().size() && axis < std::ssize(piece.shape());
       ++axis) {
    Shape others = piece.shape();
    others[axis] = reference.shape()[axis];
    if (others != reference.shape()) continue;
    if (std::optional<Part> part = find_slices(piece, reference, axis)) return part;
  }
  return std::nullopt;
}

// Returns the element of `outer` from which on it equals `inner`, up to the end of either.
std::optional<int64_t> start_in(const Array& outer, const Array& inner) {
  constexpr size_t kSoughtBytes = 8;
  const auto text_of = [](const Array& values) {
    return std::string_view(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
  };
  const std::string_view text = text_of(outer);
  const std::string_view start = text_of(inner).substr(0, kSoughtBytes);
  const size_t size = size_of(outer.dtype());
  for (size_t at = text.find(start); at != std::string_view::npos; at = text.find(start, at + 1)) {
    if (at % size == 0 && text_of(inner).starts_with(text.substr(at, inner.bytes().size()))) return at / size;
  }
  return std::nullopt;
}

// ZeRO and FSDP1 shard a flat buffer, which may hold several parameters.
std::optional<Part> find_flat_overlap(const Array& piece, const Array& reference) {
  std::optional<int64_t> in_reference = start_in(reference, piece);
  const std::optional<int64_t> in_piece = in_reference ? 0 : start_in(piece, reference);
  if (!in_piece) return std::nullopt;
  const int64_t start = in_reference.value_or(0);
  const Range overlap{0, std::min(piece.size() - *in_piece, reference.size() - start)};
  return Part{{{overlap.shifted(*in_piece)}}, {{overlap.shifted(start)}}};
}

class WeightFinder {
 public:
  explicit WeightFinder(const WeightSearch& search) : search_(search), pieces_(search.pieces) {
    // One side may keep its weights in a wider dtype.
    DType coarsest = search.reference.dtype();
    for (const RankPiece& each : pieces_) {
      if (epsilon_of(each.piece.values.dtype()) > epsilon_of(coarsest)) coarsest = each.piece.values.dtype();
    }
    reference_ = search.reference.cast(coarsest);
    for (RankPiece& each : pieces_) each.piece.values = each.piece.values.cast(coarsest);
  }

  std::vector<WeightMap> find() const {
    const std::vector<WeightMap> by_shape = search_.are_fused ? std::vector<WeightMap>() : regular_maps();
    std::vector<WeightMap> maps = by_shape;
    if (std::optional<WeightMap> like = like_previous()) maps.push_back(std::move(*like));
    std::erase_if(maps, [&](const WeightMap& map) { return !is_exact(map); });
    // Of a vector, one unbroken run is the surest find.
    const bool is_vector = reference_.shape().size() == 1;
    for (const View view : is_vector ? std::vector{View::flat, View::same}
                                     : std::vector{View::same, View::transposed, View::flat}) {
      if (!maps.empty()) break;
      if (WeightMap map = by_value(view); is_exact(map)) maps.push_back(std::move(map));
    }
    return maps.empty() ? by_shape : maps;
  }

 private:
  std::vector<WeightMap> regular_maps() const {
    const std::optional<std::vector<MeshAxis>> mesh = grid_of(pieces_, search_.layout, search_.layout.axes());
    const auto is_partial = [](const MeshAxis& axis) { return axis.spread.kind == Spread::Kind::partial; };
    std::vector<WeightMap> maps;
    for (const Candidate& each :
         list_candidates(pieces_, {mesh.value_or(std::vector<MeshAxis>())}, reference_.shape())) {
      if (std::ranges::any_of(each.mesh, is_partial)) continue;
      WeightMap& map = maps.emplace_back(WeightMap{View::same, reference_.shape()});
      if (!each.splits.empty()) map.description = each.describe_mesh();
      for (size_t i = 0; i < pieces_.size(); ++i) {
        Part part{whole_region(map.shape), whole_region(map.shape)};
        for (const AxisSplit& split : each.splits) {
          part.region[split.axis] = split.held[split.part_of[i]];
          part.kept[split.axis] = {{0, total_size(part.region[split.axis])}};
        }
        map.parts.emplace_back(std::move(part));
      }
    }
    return maps;
  }

  std::optional<WeightMap> like_previous() const {
    const WeightMap* previous = search_.previous;
    if (previous == nullptr || previous->parts.size() != pieces_.size() || previous->shape.size() < 2 ||
        reference_.shape() != Shape{previous->shape.front()})
      return std::nullopt;
    WeightMap map{View::same, reference_.shape(), previous->parts, previous->description};
    for (size_t i = 0; i < pieces_.size(); ++i) {
      std::optional<Part>& part = map.parts[i];
      const Shape& shape = pieces_[i].piece.values.shape();
      if (!part) continue;
      if (shape.size() != 1 || part->kept[0].back().end > shape[0]) return std::nullopt;
      part->kept.resize(1);
      part->region.resize(1);
    }
    return map;
  }

  WeightMap by_value(View view) const {
    const Array reference = view == View::flat ? seen_as(view, reference_) : reference_;
    WeightMap map{view, reference.shape(), {}, view == View::flat ? "flattened" : "found by its values"};
    if (view == View::transposed) map.description = "transposed";
    for (const RankPiece& each : pieces_) {
      const Array piece = seen_as(view, each.piece.values);
      const auto find = view == View::flat ? find_flat_overlap : find_along_one_axis;
      map.parts.push_back(piece.size() == 0 ? std::nullopt : find(piece, reference));
    }
    return map;
  }

  // True if the pieces have all of the reference's values, each in its place.
  bool is_exact(const WeightMap& map) const {
    const Array reference = reference_.reshaped(map.shape);
    Array covered = Array::zeros(DType::uint8, map.shape);
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const Array& piece = pieces_[i].piece.values;
      const std::optional<Part>& part = map.parts[i];
      if (!part && !search_.are_fused && piece.size() > 0) return false;
      if (!part) continue;
      const Array own = map.cut(i, piece);
      if (!same_bits(own, take_region(reference, part->region))) return false;
      const Array ones(DType::uint8, own.shape());
      std::ranges::fill(ones.as<uint8_t>(), 1);
      put(ones, part->region, covered);
    }
    return std::ranges::count(covered.as<const uint8_t>(), 0) == 0;
  }

  const WeightSearch& search_;
  std::vector<RankPiece> pieces_;
  Array reference_;
};

}  // namespace

Array WeightMap::cut(size_t index, const Array& values) const {
  return take_region(seen_as(view, values), parts.at(index).value().kept);
}

std::vector<WeightMap> find_weight_maps(const WeightSearch& search) { return WeightFinder(search).find(); }

}  // namespace lockstep
