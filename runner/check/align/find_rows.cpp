#include <algorithm>
#include <map>

#include "align/row_index.h"
#include "align/row_map.h"
#include "align/wrong_rows.h"
#include "compare/median.h"

namespace lockstep {
namespace {

// Unrelated rows are about 1.4 apart.
constexpr float kFurthestMatch = 0.25F;

// Maps the rows of the pieces that hold the same columns. Together they must have all of the reference's.
class RowFinder {
 public:
  RowFinder(const RowTables& tables, const Indices& columns, const std::vector<size_t>& members, RowMap& map)
      : tables_(tables), map_(map), epsilon_(static_cast<float>(tables.epsilon)) {
    Indices own;
    Indices theirs;
    for (int64_t i = 0; i < std::ssize(columns); ++i) {
      if (columns[i] == kUnmapped) continue;
      own.push_back(i);
      theirs.push_back(columns[i]);
    }
    const std::vector<double> weights = column_weights(tables.reference, theirs);
    reference_ = FloatRows(tables.reference, theirs, weights);
    for (const size_t i : members) {
      const RowTables::Piece& piece = tables.pieces[i];
      pieces_.push_back({i, piece.rank, piece.call, FloatRows(piece.values, own, weights), &map.pieces[i]});
    }
  }

  void find(const RowMap* hint) {
    std::vector<std::span<const float>> rows;
    rows.reserve(reference_.rows());
    for (int64_t row = 0; row < reference_.rows(); ++row) rows.push_back(reference_.row(row));
    const RowIndex index(std::move(rows));
    int64_t next = 0;
    for (const MatchedPiece& piece : pieces_) {
      matches_.push_back(
          look_up(piece.values, index, next, hint ? &hint->pieces[piece.index].rows : nullptr));
      if (!matches_.back().empty()) next = (matches_.back().back().row + 1) % reference_.rows();
    }
    const std::vector<double> best = best_distances();
    const float noise = noise_limit(best);
    is_covered_.assign(reference_.rows(), false);
    // Where most rows are wrong, the typical match is no measure of noise, but an exact one of the same row
    // is.
    accept([&](const Match& match) {
      return match.distance <= std::min<double>(noise, (8 * best[match.row]) + margin_);
    });
    doubt_stray_copies();
    share_equal_rows(noise);
    const std::vector<bool> is_taken = is_covered_;
    accept([&](const Match& match) {
      return match.distance <= kFurthestMatch && !is_taken[match.row] &&
             tables_.kinds[match.row] == RowKind::required;
    });
    if (is_covered_ != is_taken) share_equal_rows(noise);
    map_.guessed += place_wrong_rows(tables_, pieces_, noise);
  }

 private:
  struct Match {
    int64_t row = kUnmapped;
    float distance = 0;
    bool is_tie = false;
    // True unless it is a tie that no neighbour has decided.
    bool is_decided = false;
  };

  float tie_limit(float distance) const { return (1.5F * distance) + (epsilon_ / 2); }

  // Moves the match to `row` if that is about as near.
  bool prefer(std::span<const float> values, int64_t row, Match& match) const {
    if (row == match.row || !Range{0, reference_.rows()}.contains(row)) return row == match.row;
    const float distance = relative_distance(values, reference_.row(row));
    if (distance > tie_limit(match.distance)) return false;
    match = {row, distance, match.is_tie || match.distance <= tie_limit(distance)};
    return true;
  }

  // A row that matches nothing is the slowest to look up, so a sample decides for a large piece.
  static bool has_any_match(const FloatRows& values, const RowIndex& index) {
    constexpr int64_t kRowsSampled = 512;
    // An odd step does not keep to one head or one column of an image.
    for (int64_t i = 0; i < values.rows(); i += 1 + (2 * (values.rows() / kRowsSampled / 2))) {
      if (index.nearest(values.row(i), kFurthestMatch).distance <= kFurthestMatch) return true;
    }
    return false;
  }

  // Tries the rows that the matches before row `i` predict, coming from the side that `step` gives: the next
  // one, or as far on as a period ago. A period of several rows comes from interleaved samples or heads.
  bool continues_pattern(const FloatRows& values, std::vector<Match>& matches, int64_t i,
                         int64_t step) const {
    constexpr int64_t kMaxPeriod = 16;
    const int64_t last = matches[i - step].row;
    for (int64_t period = 1; period <= (matches[i].is_tie ? kMaxPeriod : 1); ++period) {
      const int64_t before = i - (period * step);
      if (!Range{0, values.rows()}.contains(before - step)) break;
      const int64_t stride = matches[before].row - matches[before - step].row;
      if (stride != 0 && prefer(values.row(i), last + stride, matches[i])) return true;
    }
    return prefer(values.row(i), last + step, matches[i]);
  }

  // Among equal rows, takes the one that continues the run of its neighbours.
  std::vector<Match> look_up(const FloatRows& values, const RowIndex& index, int64_t first,
                             const Indices* hint) const {
    const int64_t count = values.rows();
    std::vector<Match> matches(count, {0, HUGE_VALF});
    if (!has_any_match(values, index)) return matches;
    for (int64_t i = 0; i < count; ++i) {
      const auto [row, distance, second] = index.nearest(values.row(i), kFurthestMatch);
      Match& match = matches[i] = {std::max<int64_t>(row, 0), distance, second <= tie_limit(distance)};
      const bool is_hinted = hint != nullptr && prefer(values.row(i), (*hint)[i], match);
      if (!is_hinted && i == 0) prefer(values.row(i), first, match);
      const bool follows =
          !is_hinted && i > 0 && continues_pattern(values, matches, i, 1) && matches[i - 1].is_decided;
      match.is_decided = is_hinted || follows || !match.is_tie;
    }
    for (int64_t i = count - 2; i >= 0; --i) {
      if (!matches[i].is_decided && matches[i + 1].is_decided)
        matches[i].is_decided = continues_pattern(values, matches, i, -1);
    }
    return matches;
  }

  // For each real row of the reference: the distance of its nearest match.
  std::vector<double> best_distances() const {
    std::vector<double> best(reference_.rows(), HUGE_VAL);
    for (const std::vector<Match>& matches : matches_) {
      for (const Match& match : matches) {
        if (tables_.kinds[match.row] != RowKind::padding)
          best[match.row] = std::min<double>(best[match.row], match.distance);
      }
    }
    return best;
  }

  // The distance up to which two rows differ only by rounding, judging by the typical match.
  float noise_limit(std::vector<double> best) const {
    std::erase_if(best, [](double distance) { return distance > kFurthestMatch; });
    const auto typical = static_cast<float>(best.empty() ? 0 : median_of(best));
    return std::min(kFurthestMatch, (4 * typical) + margin_);
  }

  template <typename Condition>
  void accept(const Condition& condition) {
    for (size_t k = 0; k < pieces_.size(); ++k) {
      RowMap::Piece& map = *pieces_[k].map;
      for (size_t i = 0; i < map.rows.size(); ++i) {
        const Match& match = matches_[k][i];
        if (map.rows[i] != kUnmapped || !condition(match)) continue;
        map.rows[i] = match.row;
        map.is_certain[i] = !match.is_tie && tables_.kinds[match.row] != RowKind::padding;
        is_covered_[match.row] = true;
        map_.found += tables_.kinds[match.row] == RowKind::padding ? 0 : 1;
      }
    }
  }

  // Filler can equal a real row at first, as the embedding of token 0 does. Unlike a replicated segment, such
  // a copy continues no run.
  void doubt_stray_copies() {
    std::vector<int> copies(reference_.rows());
    for (const MatchedPiece& piece : pieces_) {
      for (const int64_t row : piece.map->rows) {
        if (row != kUnmapped) ++copies[row];
      }
    }
    const int usual = usual_copies(copies);
    for (const MatchedPiece& piece : pieces_) {
      const Indices& rows = piece.map->rows;
      for (size_t i = 0; i < rows.size(); ++i) {
        const bool is_in_run =
            (i > 0 && rows[i - 1] + 1 == rows[i]) || (i + 1 < rows.size() && rows[i] + 1 == rows[i + 1]);
        if (rows[i] != kUnmapped && copies[rows[i]] > usual && !is_in_run) piece.map->is_certain[i] = false;
      }
    }
  }

  // The variant may compute once what the reference has several times, as a KV cache does.
  void share_equal_rows(float noise) {
    Indices missing;
    for (int64_t row = 0; row < reference_.rows(); ++row) {
      if (!is_covered_[row] && tables_.kinds[row] == RowKind::required) missing.push_back(row);
    }
    if (missing.empty()) return;
    std::vector<std::span<const float>> rows;
    std::vector<std::pair<RowMap::Piece*, int64_t>> origins;
    for (const MatchedPiece& piece : pieces_) {
      for (int64_t i = 0; i < piece.values.rows(); ++i) {
        if (piece.map->rows[i] == kUnmapped) continue;
        rows.push_back(piece.values.row(i));
        origins.emplace_back(piece.map, i);
      }
    }
    const RowIndex index(std::move(rows));
    for (const int64_t row : missing) {
      const RowIndex::Nearest nearest = index.nearest(reference_.row(row), noise);
      if (nearest.distance > noise) continue;
      const auto [map, own] = origins[nearest.row];
      map->shared.emplace_back(own, row);
      map->is_certain[own] = false;
      is_covered_[row] = true;
    }
  }

  const RowTables& tables_;
  RowMap& map_;
  float epsilon_;
  // Rows this close are equal. Half precision sums in float32, but a float32 sum rounds many times.
  float margin_ = epsilon_ * (epsilon_ > epsilon_of(DType::float32) ? 2.0F : 64.0F);
  FloatRows reference_;
  std::vector<MatchedPiece> pieces_;
  std::vector<std::vector<Match>> matches_;
  std::vector<bool> is_covered_;
};

}  // namespace

RowMap find_rows(const RowTables& tables, const ColumnMaps& columns, const RowMap* hint) {
  RowMap map;
  std::map<Indices, std::vector<size_t>> by_columns;
  for (size_t i = 0; i < tables.pieces.size(); ++i) {
    const int64_t rows = tables.pieces[i].values.shape()[0];
    map.pieces.push_back({Indices(rows, kUnmapped), std::vector<bool>(rows)});
    if (std::ranges::count(columns[i], kUnmapped) < std::ssize(columns[i]))
      by_columns[columns[i]].push_back(i);
  }
  for (const auto& [held, members] : by_columns) RowFinder(tables, held, members, map).find(hint);
  return map;
}

}  // namespace lockstep
