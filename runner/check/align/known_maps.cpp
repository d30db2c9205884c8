#include "align/known_maps.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "cases/tap_name.h"

namespace lockstep {
namespace {

// A model has a few layouts, but each layer of experts routes its rows in its own way.
constexpr size_t kMaxEntries = 64;
constexpr size_t kMaxTried = 3;

bool have_same_rows(const TapShapes& a, ChannelAxis in_a, const TapShapes& b, ChannelAxis in_b,
                    bool flat = false) {
  return a.pieces.size() == b.pieces.size() && a.rows(in_a, flat) == b.rows(in_b, flat);
}

// True if each rank has its channels in the reference's order, and the shards follow the ranks.
bool are_in_rank_order(const ColumnMaps& columns) {
  Indices firsts;
  for (Indices own : columns) {
    std::erase(own, kUnmapped);
    if (!std::ranges::is_sorted(own)) return false;
    if (!own.empty() && std::ranges::count(firsts, own.front()) == 0) firsts.push_back(own.front());
  }
  return std::ranges::is_sorted(firsts);
}

std::string moved_since(const std::string& tap) {
  return fmt::format("its rows are right, but in other places than in {}", tap);
}

}  // namespace

std::set<size_t> moved_references(const TapMap& before, const TapMap& now) {
  const Indices starts = now.reference_starts();
  std::set<size_t> moved;
  for (size_t k = 0; k < before.rows.pieces.size(); ++k) {
    const RowMap::Piece& a = before.rows.pieces[k];
    const RowMap::Piece& b = now.rows.pieces[k];
    for (size_t i = 0; i < a.rows.size(); ++i) {
      if (a.is_certain[i] && b.rows[i] != kUnmapped && a.rows[i] != b.rows[i])
        moved.insert(reference_at(starts, a.rows[i]));
    }
  }
  return moved;
}

std::vector<const TapMap*> KnownMaps::row_maps(const TapShapes& shapes, ChannelAxis axis, bool exact) const {
  std::vector<const TapMap*> found;
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (!entry.is_regular && found.size() < kMaxTried &&
        have_same_rows(entry.map.shapes, entry.map.axis, shapes, axis, !exact))
      found.push_back(&entry.map);
  }
  return found;
}

std::vector<ColumnMaps> KnownMaps::column_maps(const TapShapes& shapes, ChannelAxis axis) const {
  std::vector<ColumnMaps> found;
  for (const TapMap& map : std::views::reverse(columns_)) {
    const auto is_alike = [&](const TapShapes::Piece& a, const TapShapes::Piece& b) {
      return a.rank == b.rank && map.axis.width(a.shape) == axis.width(b.shape);
    };
    if (found.size() < kMaxTried && std::ranges::equal(map.shapes.pieces, shapes.pieces, is_alike) &&
        map.axis.width(map.shapes.references.front().shape) == axis.width(shapes.references.front().shape) &&
        std::ranges::count(found, map.columns) == 0)
      found.push_back(map.columns);
  }
  return found;
}

void KnownMaps::push(Entry entry) {
  entries_.push_back(std::move(entry));
  if (entries_.size() > kMaxEntries) entries_.pop_front();
}

const KnownMaps::Entry* KnownMaps::latest(const TapShapes& shapes, ChannelAxis axis) const {
  for (const Entry& entry : std::views::reverse(entries_)) {
    // The rows of a regular entry are known only where no channels are split.
    const bool is_comparable = entry.is_regular
                                   ? entry.map.shapes.has_all_channels(axis) && shapes.has_all_channels(axis)
                                   : entry.map.axis == axis;
    if (is_comparable && have_same_rows(entry.map.shapes, axis, shapes, axis)) return &entry;
  }
  return nullptr;
}

std::optional<std::pair<TapMap, const TapMap*>> KnownMaps::plain_map(const TapShapes& shapes) const {
  const ChannelAxis axis;
  const Entry* entry = latest(shapes, axis);
  if (entry == nullptr || entry->is_regular || entry->move.is_moved || !entry->map.summed.empty())
    return std::nullopt;
  Indices all(axis.width(shapes.references.front().shape));
  std::iota(all.begin(), all.end(), 0);
  const std::vector<ColumnMaps> columns =
      shapes.has_all_channels(axis) ? std::vector<ColumnMaps>(1, ColumnMaps(shapes.pieces.size(), all))
                                    : column_maps(shapes, axis);
  if (columns.empty() || !are_in_rank_order(columns.front())) return std::nullopt;
  return std::pair(TapMap{shapes, axis, {}, columns.front(), entry->map.rows}, &entry->map);
}

Move KnownMaps::move_of(const std::string& tap, const TapMap& map, bool is_out_of_order) const {
  const Entry* before = latest(map.shapes, map.axis);
  if (before == nullptr) return is_out_of_order ? Move{moved_since("the reference"), true} : Move();
  if (before->is_regular) return {moved_since(before->first_tap), true};
  std::set<size_t> moved = moved_references(before->map, map);
  if (moved.empty()) return {"", before->move.is_moved, before->move.references};
  // Each layer of experts has an order of its own.
  if (is_same_in_other_block(before->first_tap, tap)) return {};
  return {moved_since(before->first_tap), true, std::move(moved)};
}

Move KnownMaps::add(const std::string& tap, TapMap map, const TapMap* known, bool is_out_of_order) {
  Move move;
  const bool has_other_channels = !are_in_rank_order(map.columns);
  if (has_other_channels || !map.shapes.has_all_channels(map.axis)) {
    if (std::ranges::count(columns_, map.columns, &TapMap::columns) == 0)
      columns_.push_back({map.shapes, map.axis, {}, map.columns});
    if (columns_.size() > kMaxEntries) columns_.pop_front();
  }
  const auto used = std::ranges::find(entries_, known, [](const Entry& entry) { return &entry.map; });
  if (used != entries_.end()) {
    move = used->move;
    const Entry* before = latest(map.shapes, map.axis);
    const bool moves_again = move.is_moved && before != nullptr && !before->move.is_moved;
    move.note = moves_again ? moved_since(before->first_tap) : "";
    entries_.splice(entries_.end(), entries_, used);
  } else {
    if (!has_other_channels) move = move_of(tap, map, is_out_of_order);
    push({std::move(map), false, tap, move});
  }
  if (has_other_channels) move = {"its channels are right, but in another order than in the reference", true};
  return move;
}

Move KnownMaps::add_regular(const std::string& tap, const TapShapes& shapes,
                            const std::vector<const TapMap*>& rivals) {
  const auto is_same = [&](const Entry& entry) {
    return entry.is_regular &&
           have_same_rows(entry.map.shapes, {ChannelAxis::kNone}, shapes, {ChannelAxis::kNone});
  };
  Move move;
  const Entry* before = latest(shapes, {});
  if (before != nullptr && before->is_regular) {
    move.is_moved = before->move.is_moved;
  } else if (before != nullptr && !before->move.is_moved && std::ranges::count(rivals, &before->map) > 0) {
    move = {moved_since(before->first_tap), true};
  }
  std::erase_if(entries_, is_same);
  push({{shapes}, true, tap, move});
  return move;
}

}  // namespace lockstep
