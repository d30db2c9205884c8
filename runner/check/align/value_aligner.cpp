#include "align/value_aligner.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/tap_key.h"

namespace lockstep {
namespace {

using AxisNames = std::vector<std::string>;

// Without the empty ones, and by call and rank.
std::vector<RankPiece> in_call_order(std::vector<RankPiece> pieces) {
  std::erase_if(pieces, [](const RankPiece& each) { return each.piece.values.size() == 0; });
  std::ranges::stable_sort(pieces, {}, [](const RankPiece& each) {
    return std::pair(TapKey::parse(each.piece.name).call, each.rank);
  });
  return pieces;
}

TapShapes shapes_of(const std::vector<RankPiece>& pieces, const std::vector<ReferenceTap>& references) {
  TapShapes shapes;
  for (const auto& [rank, piece] : pieces)
    shapes.pieces.push_back({rank, TapKey::parse(piece.name).call, piece.values.shape()});
  for (const auto& [piece, is_optional] : references)
    shapes.references.push_back(
        {TapKey::parse(piece.name).call, piece.samples.begin, piece.values.shape(), is_optional});
  return shapes;
}

// Gives each piece the sum of its call over `axes`. Fails if the terms differ in shape, or if there is only
// one.
std::optional<std::vector<RankPiece>> summed_over(std::vector<RankPiece> pieces, const AxisNames& axes,
                                                  const Layout& layout) {
  if (axes.empty()) return pieces;
  std::map<std::pair<std::string, int>, std::vector<size_t>> sums;
  for (size_t i = 0; i < pieces.size(); ++i) {
    int first = pieces[i].rank;
    for (const std::string& axis : axes)
      first -= layout.index_along(axis, pieces[i].rank) * layout.stride(axis);
    std::vector<size_t>& terms = sums[{pieces[i].piece.name, first}];
    terms.push_back(i);
    if (pieces[i].piece.values.shape() != pieces[terms.front()].piece.values.shape()) return std::nullopt;
  }
  if (sums.size() == pieces.size()) return std::nullopt;
  for (const auto& [key, terms] : sums) {
    const Array total = sum_of(pieces, terms);
    for (const size_t i : terms) pieces[i].piece.values = total;
  }
  return pieces;
}

// Each set of layout axes over which the pieces may be terms of a sum.
std::vector<AxisNames> possible_sums(const std::vector<MeshAxis>& mesh, DType dtype) {
  std::vector<AxisNames> sums(1);
  for (const MeshAxis& axis : mesh) {
    const size_t count = sums.size();
    for (size_t i = 0; i < count; ++i) {
      if (axis.spread.kind == Spread::Kind::partial) sums[i].push_back(axis.name);
      if (axis.spread.kind != Spread::Kind::unknown || epsilon_of(dtype) == 0) continue;
      sums.push_back(sums[i]);
      sums.back().push_back(axis.name);
    }
  }
  return sums;
}

// True if the map is mostly runs of evenly spaced rows, which chance does not give.
bool is_simple(const RowMap& map) {
  int64_t breaks = 0;
  int64_t count = 0;
  for (const RowMap::Piece& piece : map.pieces) {
    const Indices& rows = piece.rows;
    count += std::ssize(rows);
    for (size_t i = 2; i < rows.size(); ++i)
      breaks += rows[i] != rows[i - 1] + 1 && rows[i] - rows[i - 1] != rows[i - 1] - rows[i - 2] ? 1 : 0;
  }
  return breaks <= std::max(2 * std::ssize(map.pieces), count / 4);
}

// Rows of integers or of a few numbers are found somewhere even if they are wrong.
bool is_credible(const ValueAlignment& found, DType dtype, double epsilon) {
  constexpr int64_t kWideEnough = 4;
  const TapMap& map = found.map;
  if (map.rows.found == 0) return map.rows.guessed > 0 && !found.has_filler && !found.lacks_rows;
  const int64_t width = map.axis.width(map.shapes.pieces.front().shape);
  if (epsilon_of(dtype) > 0 && width >= kWideEnough) return true;
  const bool is_precise = epsilon_of(dtype) > 0 && epsilon <= epsilon_of(DType::float32);
  // The diagonal of a batch x batch matrix is simple too.
  const bool has_many_rows = map.rows.found >= 4 * std::max(kWideEnough, std::ssize(map.shapes.references));
  return found.has_filler ? has_many_rows && is_simple(map.rows) : is_precise || is_simple(map.rows);
}

// True if one rank's copy of a replicated row now matches nothing, while all rows are where they were. The
// overlap of two tiles is no such copy: each convolution spoils more of it.
bool loses_replicas(const TapMap& before, const TapMap& now) {
  const std::vector<TapShapes::Piece>& shapes = now.shapes.pieces;
  const auto loses_against = [&](size_t k, size_t other) {
    const RowMap::Piece& earlier = before.rows.pieces[k];
    for (size_t i = 0; shapes[other].shape == shapes[k].shape && i < earlier.rows.size(); ++i) {
      if (earlier.is_certain[i] && now.rows.pieces[k].rows[i] == kUnmapped &&
          now.rows.pieces[other].rows[i] == earlier.rows[i])
        return true;
    }
    return false;
  };
  for (size_t k = 0; k < shapes.size(); ++k) {
    for (size_t other = k + 1; other < shapes.size() && shapes[other].call == shapes[k].call; ++other) {
      if (loses_against(k, other) || loses_against(other, k)) return moved_references(before, now).empty();
    }
  }
  return false;
}

TapShapes regular_shapes(const std::vector<RankPiece>& ordered, const std::vector<TapRow>& rows) {
  TapShapes shapes = shapes_of(ordered, {});
  for (const TapRow& row : rows)
    shapes.references.push_back(
        {shapes.pieces.front().call, row.sample, row.reference_shape.value_or(Shape())});
  return shapes;
}

bool agrees_with(const Comparison& comparison, const ReferenceTap& reference, const JoinedTap& tap) {
  return !tap.values || comparison.fit(reference.piece, as_assembly(tap)).agrees;
}

}  // namespace

// Tries maps for one module, and keeps the best.
class ValueAligner::Search {
 public:
  Search(const ValueAligner& owner, const std::vector<RankPiece>& pieces,
         const std::vector<ReferenceTap>& references)
      : owner_(owner),
        pieces_(pieces),
        references_(references),
        shapes_(shapes_of(pieces, references)),
        dtype_(pieces.front().piece.values.dtype()),
        epsilon_(std::max(owner.comparison_.epsilon(), epsilon_of(dtype_))) {}

  // Calls `step` for each way to see the pieces as rows, until a map is settled.
  void for_each_view(void (Search::*step)(const TapRows&, const TapMap&)) {
    for (const AxisNames& sum : possible_sums(owner_.aligner_.known_mesh(pieces_), dtype_)) {
      const auto terms = is_settled() ? std::nullopt : summed_over(pieces_, sum, owner_.aligner_.layout());
      for (const ChannelAxis axis : terms ? channel_axes(pieces_, references_) : std::vector<ChannelAxis>()) {
        const bool has_work =
            step != &Search::try_known || !owner_.known_.row_maps(shapes_, axis, false).empty();
        if (!is_settled() && has_work)
          (this->*step)(TapRows(*terms, references_, axis, epsilon_), {shapes_, axis, sum});
      }
    }
  }

  void try_known(const TapRows& rows, const TapMap& view) {
    std::vector<ColumnMaps> columns = owner_.known_.column_maps(shapes_, view.axis);
    if (auto plain = contiguous_columns(rows.tables()))
      columns.insert(shapes_.has_all_channels(view.axis) ? columns.begin() : columns.end(),
                     std::move(*plain));
    for (const TapMap* known : owner_.known_.row_maps(shapes_, view.axis, false)) {
      for (const ColumnMaps& each : columns) {
        if (!is_settled())
          keep_better(measure(rows, {shapes_, view.axis, view.summed, each, known->rows}, known));
      }
    }
  }

  void search_rows(const TapRows& rows, const TapMap& view) {
    if (shapes_.has_all_channels(view.axis) && !may_be_tokens(view.axis))
      search(rows, view, contiguous_columns(rows.tables()));
  }

  void search_columns(const TapRows& rows, const TapMap& view) {
    if (view.axis.axis == ChannelAxis::kNone) return;
    const std::optional<ColumnMaps> plain = contiguous_columns(rows.tables());
    const bool has_all = shapes_.has_all_channels(view.axis);
    if (has_all && may_be_tokens(view.axis)) search(rows, view, plain);
    if (is_settled()) return;
    const std::optional<ColumnMaps> found = find_columns(rows.tables());
    if (found != plain) search(rows, view, found);
    if (!has_all) search(rows, view, plain);
  }

  std::optional<ValueAlignment> result() && { return std::move(best_); }

 private:
  bool is_settled() const {
    if (!best_ || !best_->fit.agrees) return false;
    // No other map can find rows that the pieces do not have.
    if (best_->lacks_rows)
      return best_->known == nullptr && best_->map.unmapped_rows() == 0 &&
             best_->map.shapes.has_all_channels(best_->map.axis);
    // The filler of an earlier tap may be the missing call of this one.
    return best_->known == nullptr || !best_->lacks_taps || best_->map.unmapped_rows() == 0;
  }

  // In [batch, tokens, channels], a split of the channels must not be taken for one of the rows.
  bool may_be_tokens(ChannelAxis axis) const {
    return axis.axis == 1 && shapes_.references.front().shape.size() == 3;
  }

  void search(const TapRows& rows, TapMap map, const std::optional<ColumnMaps>& columns) {
    if (!columns || is_settled()) return;
    const std::vector<const TapMap*> known = owner_.known_.row_maps(shapes_, map.axis, true);
    map.columns = *columns;
    map.rows = find_rows(rows.tables(), map.columns, known.empty() ? nullptr : &known.front()->rows);
    ValueAlignment found = measure(rows, std::move(map), nullptr);
    if (!is_credible(found, dtype_, epsilon_)) return;
    // What was a real row in a tap of this extent has not become filler or vanished: it is wrong.
    const bool has_known = !known.empty() && best_ && best_->known != nullptr;
    if (has_known && !found.is_complete() && best_->is_complete() &&
        found.agreeing.size() <= best_->agreeing.size())
      return;
    if (!has_known || !found.has_filler || !loses_replicas(*known.front(), found.map)) {
      keep_better(std::move(found));
    } else if (found.fit.agrees) {
      best_->with_filler = std::move(found.map);
    }
  }

  ValueAlignment measure(const TapRows& rows, TapMap map, const TapMap* known) const {
    ValueAlignment result{.taps = rows.join(map.rows, map.columns), .fit = {true}, .known = known};
    std::set<int> ranks;
    for (const RankPiece& each : pieces_) ranks.insert(each.rank);
    result.has_filler =
        map.unmapped_rows() > std::ssize(ranks) * std::ranges::count(rows.tables().kinds, RowKind::padding);
    for (const Indices& columns : map.columns)
      result.has_filler |= std::ranges::count(columns, kUnmapped) > 0;
    result.map = std::move(map);
    for (size_t i = 0; i < references_.size(); ++i) {
      const JoinedTap& tap = result.taps[i];
      const bool is_required = !references_[i].is_optional;
      result.lacks_taps |= is_required && !tap.values;
      result.lacks_rows |= is_required && tap.values && tap.missing_rows > 0;
      if (!tap.values) continue;
      const Comparison::Fit fit = owner_.comparison_.fit(references_[i].piece, as_assembly(tap));
      result.fit = {result.fit.agrees && fit.agrees, result.fit.error + fit.error};
      if (fit.agrees && tap.missing_rows == 0) result.agreeing.insert(i);
    }
    return result;
  }

  static bool is_better(const ValueAlignment& a, const ValueAlignment& b) {
    // Missing rows have no error, so a map that leaves rows out may agree although a complete one does not.
    const auto quality = [](const ValueAlignment& each) {
      const bool agrees = each.fit.agrees;
      return std::tuple(agrees && !each.lacks_rows, each.agreeing.size(), agrees && !each.has_filler,
                        each.is_complete(), agrees);
    };
    if (quality(a) != quality(b)) return quality(a) > quality(b);
    // A map that was fitted to these values is bound to be a little closer.
    return a.fit.error < b.fit.error / (a.known == nullptr ? 2 : 1);
  }

  void keep_better(ValueAlignment next) {
    if (std::ranges::none_of(next.taps, [](const JoinedTap& tap) { return tap.values.has_value(); })) return;
    if (!best_ || is_better(next, *best_)) best_ = std::move(next);
  }

  const ValueAligner& owner_;
  const std::vector<RankPiece>& pieces_;
  const std::vector<ReferenceTap>& references_;
  TapShapes shapes_;
  DType dtype_;
  double epsilon_;
  std::optional<ValueAlignment> best_;
};

Assembly as_assembly(const JoinedTap& tap) { return {{Version{tap.values.value()}}}; }

std::optional<ValueAlignment> ValueAligner::align(const std::vector<RankPiece>& pieces,
                                                  const std::vector<ReferenceTap>& references,
                                                  bool may_search) const {
  const std::vector<RankPiece> ordered = in_call_order(pieces);
  const auto has_values = [](const ReferenceTap& each) { return each.piece.values.size() > 0; };
  if (ordered.empty() || std::ranges::none_of(references, has_values)) return std::nullopt;
  const DType dtype = ordered.front().piece.values.dtype();
  const auto is_alike = [&](const ReferenceTap& each) {
    const DType theirs = each.piece.values.dtype();
    return is_complex(theirs) == is_complex(dtype) && is_floating(theirs) == is_floating(dtype);
  };
  if (!std::ranges::all_of(references, is_alike) || !std::ranges::all_of(ordered, [&](const RankPiece& each) {
        return each.piece.values.dtype() == dtype;
      }))
    return std::nullopt;
  Search search(*this, ordered, references);
  search.for_each_view(&Search::try_known);
  if (may_search) {
    search.for_each_view(&Search::search_rows);
    search.for_each_view(&Search::search_columns);
  }
  return std::move(search).result();
}

std::vector<int> ValueAligner::ranks_at_fault(const std::vector<RankPiece>& pieces,
                                              const std::vector<ReferenceTap>& references, const TapMap& map,
                                              size_t index) const {
  const std::vector<RankPiece> terms =
      summed_over(in_call_order(pieces), map.summed, aligner_.layout()).value();
  const TapRows rows(terms, references, map.axis, 0);
  std::set<int> all;
  for (const RankPiece& each : terms) all.insert(each.rank);
  std::vector<int> alone;
  std::ranges::copy_if(all, std::back_inserter(alone), [&](int rank) {
    return all.size() > 1 &&
           !agrees_with(comparison_, references[index], rows.join(map.rows, map.columns, rank)[index]);
  });
  return alone.empty() ? std::vector(all.begin(), all.end()) : alone;
}

Move ValueAligner::accept(const std::string& tap, const ValueAlignment& alignment, bool is_out_of_order) {
  TapMap map = alignment.map;
  const Indices starts = map.reference_starts();
  for (RowMap::Piece& piece : map.rows.pieces) {
    for (size_t i = 0; !alignment.fit.agrees && i < piece.rows.size(); ++i) {
      const size_t reference = reference_at(starts, piece.rows[i]);
      if (!alignment.agreeing.contains(reference)) piece.is_certain[i] = false;
    }
  }
  return known_.add(tap, std::move(map), alignment.known, is_out_of_order);
}

std::optional<Move> ValueAligner::accept_shards(const ShardedTap& tap, const std::vector<TapRow>& rows) {
  if (!tap.has_varied_rows) return Move();
  const TapShapes shapes = regular_shapes(in_call_order(tap.pieces), rows);
  if (!known_.row_maps(shapes, {}, true).empty()) return std::nullopt;
  return known_.add_regular(rows.front().tap, shapes, {});
}

std::optional<bool> ValueAligner::try_known_map(const ShardedTap& tap, const Shape& reference,
                                                const PaddingMap& padding,
                                                const std::function<bool(Aligned)>& agrees) {
  // The ranges of two ranks are checked against each other in pairs.
  constexpr size_t kMaxRanges = 512;
  const TapPiece& first = tap.pieces.front().piece;
  TapShapes shapes = shapes_of(tap.pieces, {});
  for (int64_t sample = first.samples.begin; sample < first.samples.end; ++sample)
    shapes.references.push_back({shapes.pieces.front().call, sample, reference});
  auto known = tap.has_varied_rows ? known_.plain_map(shapes) : std::nullopt;
  if (!known) return std::nullopt;
  TapPiece batch{first.name,
                 first.samples,
                 {.padded = aligner_.padded_axes_of(first, reference, padding)},
                 first.values};
  const std::optional<ShardMap> shards = shard_map_of(known->first, batch, aligner_.layout());
  if (!shards || shards->holders.size() != tap.pieces.size()) return false;
  for (const RankRegion& holder : shards->holders) {
    if (std::ranges::any_of(holder.region, [](const auto& ranges) { return ranges.size() > kMaxRanges; }))
      return false;
  }
  batch.placement = shards->placement;
  Assembly outline = outline_of(placed_in(tap.pieces, batch.placement, shards->shape, shards->holders));
  if (outline.versions.empty()) return false;
  outline.inferred = describe(known->first, aligner_.layout());
  outline.is_inferred = true;
  outline.doubt = Doubt::guessed;
  if (!agrees({batch, std::move(outline)})) return false;
  known_.add(first.name, std::move(known->first), known->second, false);
  return true;
}

Move ValueAligner::accept_regular(const std::vector<RankPiece>& pieces, const std::vector<TapRow>& rows,
                                  const std::function<std::vector<ReferenceTap>()>& read) {
  const std::vector<RankPiece> ordered = in_call_order(pieces);
  if (ordered.empty() || !has_varied_rows(ordered.front().piece.values)) return {};
  const TapShapes shapes = regular_shapes(ordered, rows);
  std::vector<const TapMap*> rivals = known_.row_maps(shapes, {}, true);
  if (!rivals.empty()) {
    const std::vector<ReferenceTap> references = read();
    const std::optional<ValueAlignment> as_before = align(ordered, references, false);
    if (as_before && as_before->fit.agrees) rivals.clear();
  }
  return known_.add_regular(rows.front().tap, shapes, rivals);
}

}  // namespace lockstep
