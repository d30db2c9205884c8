#pragma once

#include <optional>
#include <string>
#include <vector>

#include "align/tap_rows.h"
#include "compare/shard_map.h"
#include "core/layout.h"

namespace lockstep {

// The shapes of a module's tensors on both sides.
struct TapShapes {
  struct Piece {
    int rank = 0;
    int call = 1;
    Shape shape;

    bool operator==(const Piece&) const = default;
  };
  struct Reference {
    int call = 1;
    int64_t sample = 0;
    Shape shape;
    bool is_optional = false;

    bool operator==(const Reference&) const = default;
  };

  std::vector<Piece> pieces;
  std::vector<Reference> references;

  // The shapes without the channels, with the calls numbered from the first. Taps that are equal in this have
  // the same extent. With `flat`, each shape is only its number of rows.
  TapShapes rows(ChannelAxis axis, bool flat = false) const;
  // True if every piece has all of the reference's channels.
  bool has_all_channels(ChannelAxis axis) const;
  bool operator==(const TapShapes&) const = default;
};

// Where each element of a module's pieces lies in the reference.
struct TapMap {
  TapShapes shapes;
  ChannelAxis axis;
  // The layout axes over which the pieces are terms of a sum.
  std::vector<std::string> summed;
  ColumnMaps columns;
  RowMap rows;

  // The first row of each reference, and the number of all rows.
  Indices reference_starts() const;
  // Those of the pieces' rows that are not in the reference.
  int64_t unmapped_rows() const;
  // False if this call of the variant has rows, but none that is in the reference.
  bool uses_call(int call) const;
};

// The index of the reference that has `row`, given their reference_starts().
inline size_t reference_at(const Indices& starts, int64_t row) {
  return std::ranges::upper_bound(starts, row) - starts.begin() - 1;
}

// A few words for `trace`, such as "zigzag over ring; tp: split on axis 2".
std::string describe(const TapMap& map, const Layout& layout);

// Returns each rank's region of the batch's tap, for `explain`. `batch` has the samples and the padded axes.
// Fails if the map has several calls, or does not treat each tensor axis separately.
std::optional<ShardMap> shard_map_of(const TapMap& map, const TapPiece& batch, const Layout& layout);

}  // namespace lockstep
