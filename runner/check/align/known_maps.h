#pragma once

#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "align/tap_map.h"

namespace lockstep {

// Rows or channels that are right, but not where earlier taps of the same extent had them.
struct Move {
  // For the tap at which they moved: "its rows are right, but ...". Otherwise empty.
  std::string note;
  // True from that tap on, for as long as they stay there.
  bool is_moved = false;
  // The indices of the references whose rows have moved. Empty stands for all.
  std::set<size_t> references;

  bool affects(size_t reference) const {
    return is_moved && (references.empty() || references.contains(reference));
  }
};

// Returns the references in which a row whose place was certain is now in another. `now` must have been found
// with `before` as its hint.
std::set<size_t> moved_references(const TapMap& before, const TapMap& now);

// The maps that have agreed in one forward. They hold for its later taps of the same extent.
class KnownMaps {
 public:
  // The maps that may fit, the latest first. With `exact`, only those of taps of the same extent.
  std::vector<const TapMap*> row_maps(const TapShapes& shapes, ChannelAxis axis, bool exact) const;
  // The columns of earlier taps with these widths, the latest first.
  std::vector<ColumnMaps> column_maps(const TapShapes& shapes, ChannelAxis axis) const;

  // The map that the latest tap of this extent had, with the columns for `shapes`, if that is a plain
  // arrangement of rows that have not moved. The second is that entry of row_maps().
  std::optional<std::pair<TapMap, const TapMap*>> plain_map(const TapShapes& shapes) const;

  // Records that `tap` agrees under a map that was found for it, or under that of `known`, one of row_maps().
  // `is_out_of_order` says that a rank has the whole tap, but not in the reference's order.
  Move add(const std::string& tap, TapMap map, const TapMap* known, bool is_out_of_order);
  // Records that `tap` agrees as contiguous shards or replicas. `rivals` are row_maps() that it does not fit.
  Move add_regular(const std::string& tap, const TapShapes& shapes, const std::vector<const TapMap*>& rivals);
  // Records a map under which taps count as moved.
  void add_moved(const std::string& tap, TapMap map) { push({std::move(map), false, tap, {"", true}}); }

 private:
  struct Entry {
    // A regular entry has only the shapes.
    TapMap map;
    bool is_regular = false;
    std::string first_tap;
    Move move;
  };

  void push(Entry entry);
  const Entry* latest(const TapShapes& shapes, ChannelAxis axis) const;
  Move move_of(const std::string& tap, const TapMap& map, bool is_out_of_order) const;

  // The latest last.
  std::list<Entry> entries_;
  std::list<TapMap> columns_;
};

}  // namespace lockstep
