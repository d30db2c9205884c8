#include "compare/aligner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cases/tap_name.h"
#include "compare/slice_stats.h"

namespace lockstep {
namespace {

using Kind = Spread::Kind;

int wrap_axis(int axis, const Shape& shape) {
  return axis < 0 ? axis + static_cast<int>(shape.size()) : axis;
}

bool has_spread(const std::vector<MeshAxis>& mesh, Kind kind) {
  return std::ranges::any_of(mesh, [&](const MeshAxis& each) { return each.spread.kind == kind; });
}

Aligned placed_as(const Candidate& candidate, const std::vector<RankPiece>& pieces, Assembly assembly) {
  Aligned aligned{pieces.front().piece, std::move(assembly)};
  aligned.piece.placement = {candidate.sample_axis, {}, candidate.padded};
  for (const AxisSplit& split : candidate.splits)
    aligned.piece.placement.shards.push_back({split.axis, split.extent, split.held.front()});
  aligned.has_filler = std::ranges::any_of(candidate.splits, &AxisSplit::has_filler);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto is_later = [&](const MeshAxis& mesh_axis) {
      return mesh_axis.spread.kind == Kind::partial && mesh_axis.index(i) > 0;
    };
    if (std::ranges::any_of(candidate.mesh, is_later)) aligned.later_terms.push_back(pieces[i].rank);
  }
  return aligned;
}

Aligned assemble_as(const Candidate& candidate, const std::vector<RankPiece>& pieces) {
  return placed_as(candidate, pieces, candidate.assemble(pieces));
}

// The reference's positions that are left after trimming.
std::vector<Range> kept_ranges(const PaddedAxis& padded) {
  std::vector<Range> ranges;
  int64_t start = 0;
  for (const Segment& segment : padded.segments) {
    const int64_t size = segment.extent + segment.trimmed;
    ranges.push_back(segment.real_end(segment.extent, size).shifted(start));
    start += size;
  }
  return ranges;
}

// An output of the wrong shape must diverge. If its pieces cannot be joined, a wrong one is compared alone.
Aligned as_wrong_shape(Aligned declared, const std::vector<RankPiece>& pieces, const Shape& shape) {
  for (const auto& [rank, piece] : pieces) {
    if (!declared.assembly.versions.empty() || piece.values.shape() == shape) continue;
    declared.assembly = {{Version{piece.values, {{rank, whole_region(piece.values.shape())}}}}};
  }
  return declared;
}

// Returns the first candidate that agrees, or else the closest.
std::pair<Candidate, Aligned> choose(const std::vector<Candidate>& all, const std::vector<RankPiece>& pieces,
                                     const Comparison& comparison) {
  if (all.size() == 1) return {all.front(), assemble_as(all.front(), pieces)};
  std::optional<std::pair<Candidate, Aligned>> best;
  Comparison::Fit best_fit;
  for (size_t i = 0; i < all.size() && !best_fit.agrees; ++i) {
    Aligned aligned = assemble_as(all[i], pieces);
    const Comparison::Fit fit = aligned.fit.emplace(comparison.fit(aligned.piece, aligned.assembly));
    // Leaving rows out as filler may bring wrong values closer by chance.
    const double margin = aligned.has_filler && best && !best->second.has_filler ? 2 : 1;
    if (best && !fit.agrees && margin * fit.error >= best_fit.error) continue;
    best = {all[i], std::move(aligned)};
    best_fit = fit;
  }
  return std::move(best).value();
}

// The side that the values of `tap` show, or else those of any tap.
bool is_left_padded(const std::string& dim, const std::string& tap, const PaddingMap& padding) {
  bool anywhere = false;
  for (const auto& [name, found] : padding) {
    for (const PaddedDim& padded : found) {
      if (padded.dim != dim || !padded.is_certain) continue;
      if (name == tap) return padded.pads_first;
      anywhere |= padded.pads_first;
    }
  }
  return anywhere;
}

std::string describe_shape_mismatch(const std::vector<RankPiece>& pieces, const Shape& shape) {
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
      part = part->take(padded.axis, kept_ranges(padded));
    if (!axis) return part;
    if (!expected) expected = Array(part->dtype(), whole);
    Region region = whole_region(whole);
    region[*axis] = {split_range(whole[*axis], piece.samples.size(), i)};
    put(part->cast(expected->dtype()), region, *expected);
  }
  return expected;
}

Range Aligner::batch_of(Range samples) const {
  const int64_t first = samples.begin / options_.cell.batch * options_.cell.batch;
  return {first, std::min(options_.samples, first + options_.cell.batch)};
}

bool Aligner::must_be_whole(const std::string& tap) const {
  return own_taps_ ? is_forward(tap) && own_taps_->contains(std::string(module_of(tap))) : is_output(tap);
}

Aligner Aligner::for_one_rank() const {
  Aligner alone = *this;
  alone.options_.cell.layout = {};
  return alone;
}

StatedPlacement Aligner::stated_for(const std::string& tap) const {
  // A gradient is padded as its tap is, but a replica's gradient may be a partial sum, and the reverse.
  if (!is_forward(tap)) return {.padding = stated_for(in_phase(Phase::forward, tap)).padding};
  StatedPlacement all;
  for (const StatedPlacement& stated : options_.stated) {
    if (!glob_matches_tap(stated.glob, tap, keys_.contains(tap) ? keys_.at(tap) : "")) continue;
    for (const auto& [axis, spread] : stated.spreads) all.spreads[axis] = spread;
    if (stated.sample_axis) all.sample_axis = stated.sample_axis;
    if (stated.padding) all.padding = stated.padding;
  }
  return all;
}

std::vector<MeshAxis> Aligner::known_mesh(const std::vector<RankPiece>& pieces) const {
  const TapPiece& piece = pieces.front().piece;
  const StatedPlacement stated = stated_for(piece.name);
  const std::vector<NamedAxis> all = layout().axes();
  const Spread by_default{must_be_whole(piece.name) && !is_result_part(piece.name) ? Kind::replicated
                                                                                   : Kind::unknown};
  const std::vector<NamedAxis> axes = forward_axes(layout());
  std::optional<std::vector<MeshAxis>> mesh = grid_of(pieces, layout(), axes);
  if (!mesh) {
    // Ranks that form no grid can only be taken as one axis.
    std::set<int> ranks;
    for (const RankPiece& each : pieces) ranks.insert(each.rank);
    const auto varies = [&](const NamedAxis& axis) {
      return std::ranges::any_of(ranks, [&](int rank) {
        return layout().index_along(axis.name, rank) != layout().index_along(axis.name, *ranks.begin());
      });
    };
    return {{std::ranges::find_if(axes, varies)->name, static_cast<int>(ranks.size()), 1, by_default}};
  }
  for (MeshAxis& axis : *mesh) {
    const size_t i = std::ranges::find(all, axis.name, &NamedAxis::name) - all.begin();
    Spread& spread = axis.spread;
    if (i < piece.placement.spreads.size()) spread = piece.placement.spreads[i];
    if (const auto found = stated.spreads.find(axis.name); found != stated.spreads.end())
      spread = found->second;
    if (spread.kind == Kind::unknown) spread = by_default;
    spread.axis = wrap_axis(spread.axis, piece.values.shape());
  }
  return *mesh;
}

bool Aligner::is_by_position(const std::vector<RankPiece>& pieces) const {
  const std::string& tap = pieces.front().piece.name;
  if (must_be_whole(tap)) return true;
  if (options_.stated.empty() || !is_forward(tap)) return false;
  const StatedPlacement stated = stated_for(tap);
  const std::vector<MeshAxis> mesh = known_mesh(pieces);
  return mesh.empty() ? stated.sample_axis.has_value() : std::ranges::all_of(mesh, [&](const MeshAxis& each) {
    return stated.spreads.contains(each.name);
  });
}

std::vector<PaddedDim> Aligner::padded_dims(const std::string& tap, const Shape& shape,
                                            const PaddingMap& padding) const {
  const auto stated = stated_for(tap).padding;
  if (!stated) return padding.contains(tap) ? padding.at(tap) : std::vector<PaddedDim>();
  const std::optional<StatedPlacement::Padding>& given = *stated;
  if (!given || wrap_axis(given->axis, shape) < 0) return {};
  std::vector<Dim> dims;
  for (const std::string& name : given->dims)
    dims.push_back(*std::ranges::find(options_.dims, name, &Dim::name));
  for (const Dim& dim : options_.dims) {
    if (given->dims.empty() && !dim.lengths.empty()) dims.push_back(dim);
  }
  std::vector<PaddedDim> found;
  int64_t extent = 0;
  for (const Dim& dim : dims) {
    found.push_back({wrap_axis(given->axis, shape), 0, dim.name, extent});
    found.back().pads_first = is_left_padded(dim.name, tap, padding);
    extent += dim.size;
  }
  for (PaddedDim& padded_dim : found) padded_dim.extent = extent;
  return found;
}

std::string Aligner::check_stated_padding(const std::map<std::string, Shape>& shapes) const {
  for (const StatedPlacement& stated : options_.stated) {
    if (!stated.padding || !*stated.padding) continue;
    const Aligner alone({options_.cell, options_.samples, options_.dims, {stated}});
    std::string problem;
    for (const auto& [tap, shape] : shapes) {
      if (!glob_matches_tap(stated.glob, tap)) continue;
      problem = fmt::format(
          "the padded_axis {} of '{}' in `placements` fits no tap: it does not have the length of "
          "the padded dims in '{}', which is {}",
          (*stated.padding)->axis, stated.glob, tap, to_string(shape));
      if (alone.padded_axes_of({tap, {0, 1}}, shape, {}).empty()) continue;
      problem.clear();
      break;
    }
    if (!problem.empty()) return problem;
  }
  return "";
}

std::vector<PaddedAxis> Aligner::padded_axes_of(const TapPiece& piece, const Shape& shape,
                                                const PaddingMap& padding) const {
  return padded_axes(padded_dims(piece.name, shape, padding), shape, options_.dims, piece.samples,
                     options_.cell.trim ? std::optional(batch_of(piece.samples)) : std::nullopt);
}

std::vector<PaddedAxis> Aligner::untrimmed_axes_of(const TapPiece& reference,
                                                   const PaddingMap& padding) const {
  const Shape& shape = reference.values.shape();
  return padded_axes(padded_dims(reference.name, shape, padding), shape, options_.dims, reference.samples,
                     std::nullopt);
}

bool Aligner::is_padding_known(const std::string& tap, const PaddingMap& padding) const {
  return stated_for(tap).padding || !padding.contains(tap) ||
         std::ranges::all_of(padding.at(tap), &PaddedDim::is_certain);
}

std::vector<Candidate> Aligner::candidates(const std::vector<RankPiece>& pieces, const Shape& shape,
                                           const PaddingMap& padding) const {
  const TapPiece& piece = pieces.front().piece;
  Candidate known{known_mesh(pieces), std::nullopt, padded_axes_of(piece, shape, padding)};
  Shape one_sample = shape;
  for (const auto& [axis, segments] : known.padded) {
    for (const Segment& segment : segments) one_sample[axis] -= segment.trimmed;
  }

  std::vector<std::optional<int>> sample_axes{std::nullopt};
  if (piece.samples.size() > 1) {
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      sample_axes.insert(shape[axis] == 1 ? sample_axes.begin() : sample_axes.end(), axis);
    if (const auto stated = stated_for(piece.name).sample_axis) {
      const std::optional<int> axis = *stated ? std::optional(wrap_axis(**stated, shape)) : std::nullopt;
      std::erase_if(sample_axes, [&](const std::optional<int>& each) { return each != axis; });
    }
  }
  std::vector<Candidate> all;
  for (const std::optional<int>& axis : sample_axes) {
    known.sample_axis = axis;
    Shape whole = one_sample;
    if (axis) whole[*axis] *= piece.samples.size();
    for (Candidate& each : list_candidates(pieces, known, whole)) all.push_back(std::move(each));
  }
  // An output may have filler only if it is sharded. Otherwise it is simply too long.
  std::erase_if(all, [&](const Candidate& each) {
    const auto is_only_filler = [](const AxisSplit& split) { return split.held.size() == 1; };
    // A cache in the result may be sharded, but never a sum that is still to be reduced.
    const bool guesses_sum = has_spread(each.mesh, Kind::partial) && !has_spread(known.mesh, Kind::partial);
    // A script's output with such filler is aligned by value, which shows whether those rows are padding.
    const bool is_too_long = std::ranges::any_of(each.splits, is_only_filler);
    return must_be_whole(piece.name) ? guesses_sum || is_too_long : is_too_long && is_output(piece.name);
  });
  return all;
}

void Aligner::mark_guesses(const Candidate& chosen, const std::vector<RankPiece>& pieces, const Shape& shape,
                           const PaddingMap& padding, Assembly& assembly) const {
  const TapPiece& piece = pieces.front().piece;
  std::vector<std::string> parts;
  if (has_spread(known_mesh(pieces), Kind::unknown) ||
      std::ranges::any_of(chosen.splits, &AxisSplit::has_filler)) {
    parts.push_back(chosen.describe_mesh());
    assembly.is_partial_sum = has_spread(chosen.mesh, Kind::partial);
  }
  if (const auto axis = chosen.sample_axis; axis && shape[*axis] > 1 && !stated_for(piece.name).sample_axis)
    parts.push_back(fmt::format("samples folded into axis {}", *axis));
  for (const PaddedDim& padded_dim : padded_dims(piece.name, shape, padding)) {
    if (!padded_dim.is_certain && std::ranges::count(chosen.padded, padded_dim.axis, &PaddedAxis::axis) > 0)
      parts.push_back(
          fmt::format("{} at position {} of axis {}", padded_dim.dim, padded_dim.offset, padded_dim.axis));
  }
  assembly.is_inferred = !parts.empty();
  assembly.inferred = fmt::format("{}", fmt::join(parts, "; "));
}

Doubt Aligner::doubt_about(const Candidate& chosen, const std::vector<RankPiece>& pieces,
                           const Aligned& aligned, const Shape& shape, StoredTaps& reference) const {
  if (aligned.assembly.versions.empty()) return Doubt::guessed;
  const TapPiece& piece = aligned.piece;
  const Array& whole = aligned.assembly.versions.front().whole;
  const std::optional<Array> expected = expected_whole(piece, whole.shape(), shape, reference);
  if (!expected || is_reordering(whole, *expected, options_.cell.dtype)) return Doubt::guessed;

  const bool are_identical = std::ranges::all_of(pieces, [&](const RankPiece& each) {
    return same_bits(each.piece.values, pieces.front().piece.values);
  });
  // Padding that is not left out may hold anything, and a folded axis may hide some.
  const bool is_folded = chosen.sample_axis && shape[*chosen.sample_axis] > 1;
  const bool may_include_padding =
      !is_padding_known(piece.name, reference.padding()) ||
      (is_folded && std::ranges::any_of(options_.dims, [](const Dim& dim) { return !dim.lengths.empty(); }));
  return are_identical && chosen.splits.empty() && !may_include_padding ? Doubt::none : Doubt::guessed;
}

Aligned Aligner::as_declared(const std::vector<RankPiece>& pieces) const {
  Candidate known{known_mesh(pieces)};
  for (MeshAxis& mesh_axis : known.mesh) {
    if (mesh_axis.spread.kind == Kind::unknown) mesh_axis.spread.kind = Kind::replicated;
  }
  const Shape shape = concatenated_shape(pieces, known.mesh);
  const std::vector<Candidate> found = list_candidates(pieces, known, shape);
  if (found.empty()) return {pieces.front().piece, {{}, "the ranks' pieces do not fit together"}};
  return assemble_as(found.front(), pieces);
}

std::optional<Aligned> Aligner::by_shape(const std::vector<RankPiece>& pieces, const Shape& shape,
                                         const PaddingMap& padding) const {
  const std::vector<Candidate> all = candidates(pieces, shape, padding);
  return all.empty() ? std::nullopt : std::optional(assemble_as(all.front(), pieces));
}

std::optional<Aligned> Aligner::outline(const std::vector<RankPiece>& pieces, const Shape& shape,
                                        const PaddingMap& padding) const {
  const std::vector<Candidate> all = candidates(pieces, shape, padding);
  if (all.empty()) return std::nullopt;
  Aligned aligned = placed_as(all.front(), pieces, all.front().outline(pieces));
  if (aligned.assembly.versions.empty()) return std::nullopt;
  mark_guesses(all.front(), pieces, shape, padding, aligned.assembly);
  if (aligned.assembly.is_inferred) aligned.assembly.doubt = Doubt::guessed;
  return aligned;
}

Aligned Aligner::infer(const std::vector<RankPiece>& pieces, StoredTaps& reference,
                       const Comparison& comparison) const {
  const TapPiece& piece = pieces.front().piece;
  std::optional<Shape> shape;
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end && !shape; ++sample) {
    if (const std::optional<Array> values = reference.tap(sample, piece.name)) shape = values->shape();
  }
  if (!shape) return {piece, {{}, "the reference has no such tap"}};
  const std::vector<Candidate> all = candidates(pieces, *shape, reference.padding());
  if (all.empty() && must_be_whole(piece.name)) return as_wrong_shape(as_declared(pieces), pieces, *shape);
  if (all.empty()) return {piece, {{}, describe_shape_mismatch(pieces, *shape)}};

  auto [chosen, aligned] = choose(all, pieces, comparison);
  Assembly& assembly = aligned.assembly;
  const bool has_unknown = has_spread(known_mesh(pieces), Kind::unknown);
  if (must_be_whole(piece.name)) {
    assembly.is_inferred = has_unknown && has_spread(chosen.mesh, Kind::shard);
    if (assembly.is_inferred) assembly.inferred = chosen.describe_mesh();
    return aligned;
  }
  mark_guesses(chosen, pieces, *shape, reference.padding(), assembly);
  const bool has_sample_axis =
      piece.samples.size() == 1 || (chosen.sample_axis && (*shape)[*chosen.sample_axis] == 1);
  aligned.is_in_place =
      has_sample_axis && (!has_unknown || chosen.splits.empty()) && !assembly.is_partial_sum;
  if (assembly.is_inferred) {
    if (!aligned.fit) aligned.fit = comparison.fit(aligned.piece, assembly);
    assembly.doubt =
        aligned.fit->agrees ? Doubt::guessed : doubt_about(chosen, pieces, aligned, *shape, reference);
  }
  return aligned;
}

}  // namespace lockstep
