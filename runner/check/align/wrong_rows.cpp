#include "align/wrong_rows.h"

#include <algorithm>
#include <climits>
#include <map>

namespace lockstep {
namespace {

bool is_all_unmapped(const MatchedPiece& piece) {
  return std::ranges::count(piece.map->rows, kUnmapped) == piece.values.rows();
}

class WrongRows {
 public:
  WrongRows(const RowTables& tables, const std::vector<MatchedPiece>& pieces, float noise)
      : tables_(tables), pieces_(pieces), noise_(noise) {}

  int64_t place() {
    count_copies();
    for (const MatchedPiece& piece : pieces_) {
      continue_runs(piece, 1);
      continue_runs(piece, -1);
    }
    count_copies();
    pair_in_order();
    count_copies();
    for (const MatchedPiece& piece : pieces_) follow_replica(piece);
    return placed_;
  }

 private:
  void count_copies() {
    copies_.assign(tables_.kinds.size(), 0);
    copies_by_rank_.clear();
    for (const MatchedPiece& piece : pieces_) {
      std::vector<int>& own = copies_by_rank_.try_emplace(piece.rank, copies_.size()).first->second;
      for (const int64_t row : piece.map->rows) {
        if (row == kUnmapped) continue;
        ++copies_[row];
        ++own[row];
      }
      for (const auto& [from, row] : piece.map->shared) ++copies_[row];
    }
  }

  void assign(const MatchedPiece& piece, int64_t i, int64_t row) {
    piece.map->rows[i] = row;
    piece.map->is_certain[i] = false;
    placed_ += row == kUnmapped || tables_.kinds[row] == RowKind::padding ? 0 : 1;
  }

  Range block_of(int64_t row) const {
    return *std::ranges::upper_bound(tables_.blocks, row, {}, &Range::end);
  }

  // True if no piece has `row`, and a row that is now mapped to `current` may take its place.
  bool is_open(int64_t row, int64_t current) const {
    const RowKind kind = tables_.kinds[row];
    return copies_[row] == 0 &&
           (kind == RowKind::required || (kind == RowKind::padding && current == kUnmapped));
  }

  // Walks the piece in the direction of `step`, and extends each run over the missing rows that follow it.
  void continue_runs(const MatchedPiece& piece, int64_t step) {
    const Indices& rows = piece.map->rows;
    const Range all{0, std::ssize(rows)};
    std::vector<int>& own = copies_by_rank_.at(piece.rank);
    for (int64_t i = step > 0 ? 1 : all.end - 2; all.contains(i); i += step) {
      const int64_t last = rows[i - step];
      if (last == kUnmapped || (rows[i] != kUnmapped && own[rows[i]] < 2)) continue;
      const int64_t before = all.contains(i - (2 * step)) ? rows[i - (2 * step)] : kUnmapped;
      for (const int64_t next : {before == kUnmapped ? last + step : (2 * last) - before, last + step}) {
        if (!block_of(last).contains(next) || !is_open(next, rows[i]) || own[next] > 0) continue;
        if (rows[i] != kUnmapped) --own[rows[i]];
        ++own[next];
        assign(piece, i, next);
        break;
      }
    }
  }

  // True if the pieces are from the same call, have the same shape, and are equal where both are certain, or
  // with `in_all_rows` in every row.
  bool are_replicas(const MatchedPiece& a, const MatchedPiece& b, bool in_all_rows) const {
    if (&a == &b || a.call != b.call || a.values.rows() != b.values.rows()) return false;
    for (int64_t i = 0; i < a.values.rows(); ++i) {
      const bool counts = in_all_rows || (a.map->is_certain[i] && b.map->is_certain[i]);
      if (counts && !(relative_distance(a.values.row(i), b.values.row(i)) <= 2 * noise_)) return false;
    }
    return true;
  }

  std::span<const MatchedPiece> pieces_of(int call) const {
    return std::ranges::equal_range(pieces_, call, {}, &MatchedPiece::call);
  }

  // For each piece: its rows that match nothing or that its rank has had before, or all of them if it repeats
  // another rank's piece where the ranks otherwise differ. A replica has none.
  std::vector<Indices> spare_rows() const {
    const int usual = usual_copies(copies_);
    std::vector<Indices> spare;
    std::map<int, std::vector<bool>> seen_by_rank;
    std::vector<int> seen_copies(copies_.size());
    for (const MatchedPiece& piece : pieces_) {
      Indices& own = spare.emplace_back();
      std::vector<bool>& seen = seen_by_rank.try_emplace(piece.rank, copies_.size()).first->second;
      bool is_surplus = true;
      for (int64_t i = 0; i < piece.values.rows(); ++i) {
        const int64_t row = piece.map->rows[i];
        if (row == kUnmapped || (seen[row] && tables_.kinds[row] != RowKind::padding)) own.push_back(i);
        is_surplus =
            row != kUnmapped && ++seen_copies[row] > usual && is_surplus && piece.map->shared.empty();
        if (row != kUnmapped) seen[row] = true;
      }
      const auto is_earlier_replica = [&](const MatchedPiece& other) {
        return other.rank < piece.rank && are_replicas(piece, other, true);
      };
      if (is_surplus) {
        own = first_indices(piece.values.rows());
      } else if (!own.empty() && std::ranges::any_of(pieces_of(piece.call), is_earlier_replica)) {
        own.clear();
      }
    }
    return spare;
  }

  // A whole call or sample may be wrong, and then no neighbour shows its place.
  void pair_in_order() {
    Indices missing;
    for (int64_t row = 0; row < std::ssize(copies_); ++row) {
      if (copies_[row] == 0 && tables_.kinds[row] == RowKind::required) missing.push_back(row);
    }
    if (missing.empty()) return;
    const std::vector<Indices> spare = spare_rows();
    size_t total = 0;
    for (const Indices& rows : spare) total += rows.size();
    size_t next = 0;
    for (size_t k = 0; k < pieces_.size(); ++k) {
      // A few rows of filler are no stand-in for calls that the variant skips.
      if (total < missing.size() && std::ssize(spare[k]) < pieces_[k].values.rows()) continue;
      for (size_t i = 0; i < spare[k].size() && next < missing.size(); ++i)
        assign(pieces_[k], spare[k][i], missing[next++]);
    }
  }

  // A piece that matches nothing is a shard of filler, unless the rows of `other` are short of a copy.
  bool lacks_a_copy(const MatchedPiece& other) const {
    const auto copies_of = [&](const MatchedPiece& piece) {
      int least = 0;
      for (const int64_t row : piece.map->rows) {
        if (row != kUnmapped) least = least == 0 ? copies_[row] : std::min(least, copies_[row]);
      }
      return least;
    };
    const std::span<const MatchedPiece> peers = pieces_of(other.call);
    const auto has_more = [&](const MatchedPiece& piece) { return copies_of(piece) > copies_of(other); };
    const auto is_no_shard = [&](const MatchedPiece& piece) {
      return &piece == &other || is_all_unmapped(piece) || are_replicas(piece, other, true);
    };
    return std::ranges::any_of(peers, has_more) || std::ranges::all_of(peers, is_no_shard);
  }

  // Every copy of a row must agree, so a wrong row is no filler where a replica has a real one.
  void follow_replica(const MatchedPiece& piece) {
    if (std::ranges::count(piece.map->rows, kUnmapped) == 0) return;
    const bool matches_nothing = is_all_unmapped(piece);
    for (const MatchedPiece& other : pieces_of(piece.call)) {
      if (!are_replicas(piece, other, false) || is_all_unmapped(other)) continue;
      if (matches_nothing ? !are_replicas(piece, other, true) && !lacks_a_copy(other)
                          : !share_a_row(piece, other))
        continue;
      for (int64_t i = 0; i < piece.values.rows(); ++i) {
        if (piece.map->rows[i] == kUnmapped) assign(piece, i, other.map->rows[i]);
      }
      return;
    }
  }

  static bool share_a_row(const MatchedPiece& a, const MatchedPiece& b) {
    for (size_t i = 0; i < a.map->rows.size(); ++i) {
      if (a.map->is_certain[i] && a.map->rows[i] == b.map->rows[i]) return true;
    }
    return false;
  }

  const RowTables& tables_;
  const std::vector<MatchedPiece>& pieces_;
  float noise_;
  // By the reference's row: how many rows are mapped onto it.
  std::vector<int> copies_;
  std::map<int, std::vector<int>> copies_by_rank_;
  int64_t placed_ = 0;
};

}  // namespace

int usual_copies(const std::vector<int>& copies) {
  return std::ranges::min(copies, {}, [](int count) { return count == 0 ? INT_MAX : count; });
}

int64_t place_wrong_rows(const RowTables& tables, const std::vector<MatchedPiece>& pieces, float noise) {
  return WrongRows(tables, pieces, noise).place();
}

}  // namespace lockstep
