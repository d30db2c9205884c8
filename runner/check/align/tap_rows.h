#pragma once

#include <optional>
#include <vector>

#include "align/row_map.h"
#include "compare/assembly.h"

namespace lockstep {

// One call of a module for one sample in the reference, with its padded axes.
struct ReferenceTap {
  TapPiece piece;
  // True if it has been compared already.
  bool is_optional = false;
};

// The tensor axis that holds the channels. All other axes together are the rows.
struct ChannelAxis {
  static constexpr int kLast = -1;
  // Every element is a row.
  static constexpr int kNone = -2;
  int axis = kLast;

  // Its index in `shape`, or shape.size() if there is none.
  size_t index_in(const Shape& shape) const;
  int64_t width(const Shape& shape) const;
  // The shape without this axis.
  Shape row_shape(Shape shape) const;
  bool operator==(const ChannelAxis&) const = default;
};

// Returns the axes by which the pieces may line up with the references, the most likely first.
std::vector<ChannelAxis> channel_axes(const std::vector<RankPiece>& pieces,
                                      const std::vector<ReferenceTap>& references);

// A reference's tap as the variant has it.
struct JoinedTap {
  // In the reference's shape. Where there are several copies of a row, this has the one that is furthest from
  // the reference, and where there is none, the reference's own. Empty if the variant has no row of it.
  std::optional<Array> values;
  int64_t missing_rows = 0;
  bool copies_differ = false;
};

// Shows the tensors of one module as rows, and puts the variant's rows together by a map.
class TapRows {
 public:
  // The pieces are sorted by call, then by rank, and none is empty. The arguments must outlive this object.
  TapRows(const std::vector<RankPiece>& pieces, const std::vector<ReferenceTap>& references, ChannelAxis axis,
          double epsilon);

  const RowTables& tables() const { return tables_; }
  // One for each reference. With `rank`, only that rank's rows are used.
  std::vector<JoinedTap> join(const RowMap& map, const ColumnMaps& columns,
                              std::optional<int> rank = std::nullopt) const;

 private:
  const std::vector<ReferenceTap>& references_;
  ChannelAxis axis_;
  RowTables tables_;
};

}  // namespace lockstep
