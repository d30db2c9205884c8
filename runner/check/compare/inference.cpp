#include "compare/inference.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cases/tap_name.h"

namespace lockstep {
namespace {

using Kind = Spread::Kind;

int from_start(int axis, const Shape& shape) {
  return axis < 0 ? axis + static_cast<int>(shape.size()) : axis;
}

Aligned assembled(const Arrangement& arrangement, const std::vector<RankPiece>& pieces) {
  const std::vector<RankPiece> placed = arrangement.place(pieces);
  Aligned aligned{placed.front().piece, assemble(placed)};
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto is_later = [&](const MeshAxis& along) {
      return along.spread.kind == Kind::partial && along.index(i) > 0;
    };
    if (std::ranges::any_of(arrangement.mesh, is_later)) aligned.later_terms.push_back(pieces[i].rank);
  }
  return aligned;
}

// The part of each segment that `length_of` gives.
template <typename Length>
std::vector<Range> segment_ranges(const PaddedAxis& padded, bool with_trimmed, const Length& length_of) {
  std::vector<Range> ranges;
  int64_t start = 0;
  for (const Segment& segment : padded.segments) {
    const int64_t size = segment.extent + (with_trimmed ? segment.trimmed : 0);
    ranges.push_back(segment.real_end(length_of(segment), size).shifted(start));
    start += size;
  }
  return ranges;
}

// What lies in the padding of other axes would blur them.
std::vector<Signature> signatures_along(const Cut& cut, const Arrangement& arrangement, Array values) {
  const auto shortest = [](const Segment& segment) {
    return segment.lengths.empty() ? segment.extent : std::ranges::min(segment.lengths);
  };
  for (const PaddedAxis& padded : arrangement.padded) {
    if (std::ranges::count(arrangement.cuts, padded.axis, &Cut::axis) == 0)
      values = values.take(padded.axis, segment_ranges(padded, false, shortest));
  }
  return signatures_of(values, cut.axis);
}

// An output of the wrong shape diverges, so pieces that make no whole are shown as one that is wrong.
Aligned misshapen(Aligned declared, const std::vector<RankPiece>& pieces, const Shape& shape) {
  for (const auto& [rank, piece] : pieces) {
    if (!declared.assembly.versions.empty() || piece.values.shape() == shape) continue;
    declared.assembly = {{Version{piece.values, {{rank, whole_region(piece.values.shape())}}}}};
  }
  return declared;
}

// Whether the cut may yet turn out to have segments.
bool is_open(const Cut& cut, const std::vector<MeshAxis>& known) {
  return !cut.has_filler && std::ranges::none_of(known, [&](const MeshAxis& along) {
    return along.spread.kind == Kind::shard && along.spread.axis == cut.axis;
  });
}

bool has_open_cut(const Arrangement& arrangement, const std::vector<MeshAxis>& known) {
  return std::ranges::any_of(arrangement.cuts, [&](const Cut& cut) { return is_open(cut, known); });
}

// Later taps are likely to be cut as one that agreed was.
void note_cuts(const Arrangement& agreeing, SegmentFinder& segments) {
  for (const Cut& cut : agreeing.cuts) {
    segments.note_length(cut.extent);
    if (!cut.segments.empty()) segments.note_segments(cut.segments);
  }
}

// Whether a batched tap's rows are picked by value, as an expert's are, and so need not be in sample order.
bool has_order_of_its_own(const Aligned& aligned, StoredTaps& reference, const Comparison& comparison) {
  constexpr int64_t kLargestRow = int64_t{1} << 16;
  const TapPiece& piece = aligned.piece;
  const Range samples = piece.samples;
  if (samples.size() == 1 || aligned.assembly.versions.empty()) return false;
  const Array& whole = aligned.assembly.versions.front().whole;
  // The test below measures a tap again, which only small ones are worth.
  if (whole.size() > kLargestRow * samples.size()) return false;
  const auto shape_of = [&](int64_t sample) {
    const std::optional<Array> values = reference.tap(sample, piece.name);
    return values ? std::optional(values->shape()) : std::nullopt;
  };
  for (int64_t sample = samples.begin + 1; sample < samples.end; ++sample) {
    if (shape_of(sample) != shape_of(samples.begin)) return true;
  }

  const std::optional<int> axis = piece.placement.sample_axis;
  if (!axis || !piece.placement.padded.empty() || comparison.fit(piece, aligned.assembly).agrees)
    return false;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const TapPiece alone{piece.name, {sample, sample + 1}};
    bool found = false;
    for (int64_t i = 0; i < samples.size() && !found; ++i) {
      const Array row = whole.take(*axis, {split_range(whole.shape()[*axis], samples.size(), i)});
      found = comparison.fit(alone, {{Version{row}}}).agrees;
    }
    if (!found) return false;
  }
  return true;
}

std::string why_nothing_fits(const std::vector<RankPiece>& pieces, const Shape& shape) {
  std::vector<std::string> shapes;
  for (const RankPiece& each : pieces) {
    const std::string text = to_string(each.piece.values.shape());
    if (std::ranges::count(shapes, text) == 0) shapes.push_back(text);
  }
  return fmt::format("no placement maps {} onto the reference's {}", fmt::join(shapes, " and "),
                     to_string(shape));
}

}  // namespace

std::optional<Array> expected_whole(const TapPiece& piece, const Shape& whole, const Shape& shape,
                                    StoredTaps& reference) {
  const std::optional<int> axis = piece.placement.sample_axis;
  std::optional<Array> expected;
  for (int64_t i = 0; i < piece.samples.size(); ++i) {
    std::optional<Array> part = reference.tap(piece.samples.begin + i, piece.name);
    if (!part || part->shape() != shape) return std::nullopt;
    for (const PaddedAxis& padded : piece.placement.padded)
      part = part->take(padded.axis, segment_ranges(padded, true, std::mem_fn(&Segment::extent)));
    if (!axis) return part;
    if (!expected) expected = Array(part->dtype(), whole);
    Region region = whole_region(whole);
    region[*axis] = {split_range(whole[*axis], piece.samples.size(), i)};
    put(part->cast(expected->dtype()), region, *expected);
  }
  return expected;
}

// Keeps the closest of the arrangements that it is shown.
class Aligner::Search {
 public:
  Search(const std::vector<RankPiece>& pieces, const Comparison& comparison)
      : pieces_(pieces), comparison_(comparison) {}

  bool is_over() const { return fit_.agrees; }
  const Arrangement& best() const { return best_; }

  void consider(const Arrangement& arrangement) {
    const Aligned aligned = assembled(arrangement, pieces_);
    const Comparison::Fit fit = comparison_.fit(aligned.piece, aligned.assembly);
    if (has_one_ && !fit.agrees && fit.error >= fit_.error) return;
    has_one_ = true;
    best_ = arrangement;
    fit_ = fit;
  }

 private:
  const std::vector<RankPiece>& pieces_;
  const Comparison& comparison_;
  bool has_one_ = false;
  Arrangement best_;
  Comparison::Fit fit_;
};

Aligner::Aligner(Terms terms) : terms_(std::move(terms)) {
  for (const Dim& dim : terms_.dims) {
    segments_.note_length(dim.size);
    for (const int64_t length : dim.lengths) segments_.note_length(length);
  }
}

StatedPlacement Aligner::stated_for(const std::string& tap) const {
  StatedPlacement all;
  for (const StatedPlacement& stated : terms_.stated) {
    if (!glob_names_tap(stated.glob, tap)) continue;
    for (const auto& [axis, spread] : stated.spreads) all.spreads[axis] = spread;
    if (stated.sample_axis) all.sample_axis = stated.sample_axis;
    if (stated.padding) all.padding = stated.padding;
  }
  return all;
}

std::vector<MeshAxis> Aligner::known_mesh(const TapPiece& piece) const {
  const Layout& layout = terms_.cell.layout;
  const StatedPlacement stated = stated_for(piece.name);
  std::vector<MeshAxis> mesh;
  const std::vector<NamedAxis> axes = layout.axes();
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto& [name, degree] = axes[i];
    if (degree == 1 || name == "dp") continue;
    Spread spread = i < piece.placement.spreads.size() ? piece.placement.spreads[i] : Spread();
    if (const auto found = stated.spreads.find(name); found != stated.spreads.end()) spread = found->second;
    if (spread.kind == Kind::unknown && is_output(piece.name)) spread.kind = Kind::replicated;
    spread.axis = from_start(spread.axis, piece.values.shape());
    mesh.push_back({name, degree, layout.stride(name), spread});
  }
  return mesh;
}

std::vector<PaddedPlace> Aligner::padded_places(const std::string& tap, const Shape& shape,
                                                const PaddingMap& padding) const {
  const auto stated = stated_for(tap).padding;
  if (!stated) return padding.contains(tap) ? padding.at(tap) : std::vector<PaddedPlace>();
  const std::optional<StatedPlacement::Padding>& given = *stated;
  if (!given || from_start(given->axis, shape) < 0) return {};
  std::vector<Dim> dims;
  for (const std::string& name : given->dims)
    dims.push_back(*std::ranges::find(terms_.dims, name, &Dim::name));
  for (const Dim& dim : terms_.dims) {
    if (given->dims.empty() && !dim.lengths.empty()) dims.push_back(dim);
  }
  std::vector<PaddedPlace> places;
  int64_t extent = 0;
  for (const Dim& dim : dims) {
    places.push_back({from_start(given->axis, shape), 0, dim.name, extent});
    extent += dim.size;
  }
  for (PaddedPlace& place : places) place.extent = extent;
  return places;
}

std::vector<PaddedAxis> Aligner::padded_axes_of(const TapPiece& piece, const Shape& shape,
                                                const PaddingMap& padding) const {
  const int64_t first = piece.samples.begin / terms_.cell.batch * terms_.cell.batch;
  const Range batch{first, std::min(terms_.samples, first + terms_.cell.batch)};
  return padded_axes(padded_places(piece.name, shape, padding), shape, terms_.dims, piece.samples,
                     terms_.cell.trim ? std::optional(batch) : std::nullopt);
}

std::vector<Arrangement> Aligner::candidates(const std::vector<RankPiece>& pieces, const Shape& shape,
                                             const PaddingMap& padding) const {
  const TapPiece& piece = pieces.front().piece;
  Arrangement known{known_mesh(piece), std::nullopt, padded_axes_of(piece, shape, padding)};
  Shape one_sample = shape;
  for (const auto& [axis, segments] : known.padded) {
    for (const Segment& segment : segments) one_sample[axis] -= segment.trimmed;
  }

  std::vector<std::optional<int>> sample_axes{std::nullopt};
  if (piece.samples.size() > 1) {
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      sample_axes.insert(shape[axis] == 1 ? sample_axes.begin() : sample_axes.end(), axis);
    if (const auto stated = stated_for(piece.name).sample_axis) {
      const std::optional<int> axis = *stated ? std::optional(from_start(**stated, shape)) : std::nullopt;
      std::erase_if(sample_axes, [&](const std::optional<int>& each) { return each != axis; });
    }
  }
  std::vector<Arrangement> all;
  for (const std::optional<int>& axis : sample_axes) {
    known.sample_axis = axis;
    Shape whole = one_sample;
    if (axis) whole[*axis] *= piece.samples.size();
    for (Arrangement& each : arrangements_of(pieces, known, whole)) all.push_back(std::move(each));
  }
  // A result that is too long is wrong, unless it is known to be in shards.
  std::erase_if(all, [&](const Arrangement& each) {
    const auto is_only_filler = [](const Cut& cut) { return cut.held.size() == 1; };
    return is_output(piece.name) && std::ranges::any_of(each.cuts, is_only_filler);
  });
  return all;
}

std::string Aligner::what_is_inferred(const Arrangement& chosen, const TapPiece& piece, const Shape& shape,
                                      const PaddingMap& padding) const {
  if (is_output(piece.name)) return "";
  std::vector<std::string> parts;
  const auto is_unknown = [](const MeshAxis& along) { return along.spread.kind == Kind::unknown; };
  if (std::ranges::any_of(known_mesh(piece), is_unknown) ||
      std::ranges::any_of(chosen.cuts, &Cut::has_filler))
    parts.push_back(chosen.describe_mesh());
  if (const auto axis = chosen.sample_axis; axis && shape[*axis] > 1 && !stated_for(piece.name).sample_axis)
    parts.push_back(fmt::format("samples folded into axis {}", *axis));
  for (const PaddedPlace& place : padded_places(piece.name, shape, padding)) {
    if (!place.sure && std::ranges::count(chosen.padded, place.axis, &PaddedAxis::axis) > 0)
      parts.push_back(fmt::format("{} at position {} of axis {}", place.dim, place.offset, place.axis));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

Aligned Aligner::as_declared(const std::vector<RankPiece>& pieces) const {
  Arrangement known{known_mesh(pieces.front().piece)};
  for (MeshAxis& along : known.mesh) {
    if (along.spread.kind == Kind::unknown) along.spread.kind = Kind::replicated;
  }
  const Shape shape = plain_shape(pieces, known.mesh);
  const std::vector<Arrangement> found = arrangements_of(pieces, known, shape);
  if (found.empty()) return {pieces.front().piece, {{}, "the ranks' pieces do not fit together"}};
  return assembled(found.front(), pieces);
}

std::optional<Arrangement> Aligner::with_found_segments(const Arrangement& plain,
                                                        const std::vector<RankPiece>& pieces,
                                                        const Shape& shape, StoredTaps& reference) {
  const Aligned joined = assembled(plain, pieces);
  if (joined.assembly.versions.empty()) return std::nullopt;
  const Array& whole = joined.assembly.versions.front().whole;
  const std::optional<Array> expected = expected_whole(joined.piece, whole.shape(), shape, reference);
  if (!expected) return std::nullopt;
  const std::vector<MeshAxis> known = known_mesh(pieces.front().piece);
  Arrangement segmented = plain;
  for (Cut& cut : segmented.cuts) {
    if (!is_open(cut, known)) continue;
    cut = segments_.find(cut, signatures_along(cut, plain, whole), signatures_along(cut, plain, *expected))
              .value_or(cut);
  }
  return segmented;
}

Aligned Aligner::infer(const std::vector<RankPiece>& pieces, StoredTaps& reference,
                       const Comparison& comparison) {
  const TapPiece& piece = pieces.front().piece;
  std::optional<Shape> shape;
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end && !shape; ++sample) {
    if (const std::optional<Array> values = reference.tap(sample, piece.name)) shape = values->shape();
  }
  if (!shape) return {piece, {{}, "the reference has no such tap"}};
  const std::vector<Arrangement> all = candidates(pieces, *shape, reference.padding());
  if (all.empty() && is_output(piece.name)) return misshapen(as_declared(pieces), pieces, *shape);
  if (all.empty()) return {piece, {{}, why_nothing_fits(pieces, *shape)}};

  const std::vector<MeshAxis> known = known_mesh(piece);
  Search search(pieces, comparison);
  const bool has_choice = all.size() > 1 || has_open_cut(all.front(), known);
  for (size_t i = 0; has_choice && i < all.size() && !search.is_over(); ++i) search.consider(all[i]);
  for (size_t i = 0; i < all.size() && !search.is_over(); ++i) {
    if (!has_open_cut(all[i], known)) continue;
    if (const auto segmented = with_found_segments(all[i], pieces, *shape, reference))
      search.consider(*segmented);
  }

  const Arrangement& chosen = has_choice ? search.best() : all.front();
  if (search.is_over()) note_cuts(chosen, segments_);
  Aligned aligned = assembled(chosen, pieces);
  aligned.assembly.inferred = what_is_inferred(chosen, piece, *shape, reference.padding());
  const bool is_known = is_output(piece.name) || stated_for(piece.name).sample_axis;
  if (aligned.assembly.inferred.empty() && !is_known && has_order_of_its_own(aligned, reference, comparison))
    aligned.assembly.inferred = "rows in sample order";
  return aligned;
}

}  // namespace lockstep
