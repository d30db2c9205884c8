#pragma once

// Reads a stored tap as a table of rows by columns, with the reference, oracle and variant side by side.

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compare/shard_map.h"
#include "results/run_record.h"
#include "store/activation_file.h"

namespace lockstep {

// A variant's activation file, and the files that it was compared with.
struct ComparedFiles {
  std::filesystem::path variant;
  std::filesystem::path reference;
  std::optional<std::filesystem::path> oracle;
  // True if a built-in family's layers declared the variant's placements, and with them its token axes.
  bool is_built_in = false;
};

// Finds the files of a combination or of its float32 twin. Returns nothing unless the variant's and the
// reference's exist.
std::optional<ComparedFiles> find_compared_files(const std::filesystem::path& run_folder,
                                                 const CombinationRecord& combination, bool twin);

// What an axis of a tap holds. It is `unknown` unless a declared placement or the case's padding
// says so: neither an axis's position nor its being sharded does.
enum class AxisKind : uint8_t { unknown, token, head, channel };

// "token", "head" or "channel", and "" for `unknown`.
std::string_view name_of(AxisKind kind);

// One sample of a tap. One axis gives the rows, and the others are flattened into the columns, where a
// complex value counts as two. Show users positions on the tap's own axes, which along() gives.
struct TapGrid {
  using Values = std::vector<double>;

  // The rows and columns that one rank holds.
  struct RankPiece {
    int rank = 0;
    std::vector<bool> rows;
    std::vector<bool> columns;
    // The whole variant, with this rank's values inside its piece. Empty if all replicas agree.
    Values replica;
  };

  int64_t sample = 0;
  Shape shape;
  DType dtype = DType::float32;
  // Absent if there is only one row.
  std::optional<int> row_axis;
  // False unless the row axis is known to hold tokens. It is the first padded axis, or else the first long
  // one.
  bool rows_are_tokens = false;
  // True for the gradient or the update of a parameter, which has neither samples nor tokens.
  bool is_of_parameter = false;
  int64_t rows = 1;
  int64_t columns = 1;
  // In row-major order. `oracle` is empty if the rule uses none.
  Values reference;
  Values oracle;
  Values variant;
  // False for padding.
  std::vector<bool> real_rows;
  std::vector<bool> real_columns;
  // The first row of each segment, such as the text and the image.
  std::vector<int64_t> segment_starts{0};
  // The samples that ran in the same forward.
  Range batch;
  // Empty for an old file that has no placements.
  std::vector<RankPiece> pieces;
  // One for each axis of `shape`.
  std::vector<AxisKind> kinds;
  // The axes that can have padding, even if this sample has none.
  std::vector<int> padded_axes;

  // The axes that are longer than 1.
  std::vector<int> long_axes() const;
  // "tokens", "heads" or "channels" where that is known, and otherwise as in "axis 3".
  std::string axis_label(int axis) const;
  // The number of columns between two neighbours on `axis`, which must not be the row axis.
  int64_t column_stride(int axis) const;
  // Flags each position of `axis` that has a flagged row or column.
  std::vector<bool> along(int axis, const std::vector<bool>& row_flags,
                          const std::vector<bool>& column_flags) const;
  std::vector<bool> real_along(int axis) const { return along(axis, real_rows, real_columns); }
  std::vector<bool> held_along(int axis, const RankPiece& piece) const {
    return along(axis, piece.rows, piece.columns);
  }

  // Returns the variant, followed by each rank's replica if the replicas disagree.
  std::vector<const Values*> replicas() const;
};

// Throws std::runtime_error if a file is damaged.
class GridReader {
 public:
  explicit GridReader(const ComparedFiles& files);

  const ShardMapTable& shard_maps() const { return shard_maps_; }
  std::vector<TapRow> figures() const { return variant_.figures(); }
  // Returns nothing unless both sides have the tensor with the same shape.
  std::optional<TapGrid> grid(const std::string& tap, int64_t sample) const;
  std::optional<Array> reference(const std::string& tap, int64_t sample) const {
    return reference_.tap(sample, tap);
  }

 private:
  void name_axes(const ShardMap* shard_map, TapGrid& grid) const;
  void add_pieces(const std::string& tap, const ShardMap& shard_map, const Array& stored,
                  TapGrid& grid) const;

  ActivationReader variant_;
  ActivationReader reference_;
  std::optional<ActivationReader> oracle_;
  ShardMapTable shard_maps_;
  std::set<std::string> parameters_;
  bool is_built_in_;
};

// |a - b|, but 0 if both are the same NaN or infinity, and infinity if only one is not finite.
double abs_difference(double a, double b);

// Returns the ranges of consecutive true flags.
std::vector<Range> ranges_where(const std::vector<bool>& flags);

}  // namespace lockstep
