#pragma once

#include <optional>
#include <vector>

#include "align/float_rows.h"

// A map from the rows that any rank returned in any call of a module to the reference's rows. Zigzag shards,
// packed samples, micro-batches, decode steps, tiles and routed tokens are all such maps. This part knows
// nothing of tensors, layouts or tolerances.
namespace lockstep {

enum class RowKind : uint8_t {
  // The variant must have it.
  required,
  // It has been compared already, and the variant may have another copy.
  optional,
  padding,
};

// Both sides as two-dimensional arrays of rows and channels.
struct RowTables {
  struct Piece {
    int rank = 0;
    int call = 1;
    Array values;
  };

  // By call, then by rank.
  std::vector<Piece> pieces;
  Array reference;
  // The rows of each of the reference's tensors: one for each call and sample.
  std::vector<Range> blocks;
  std::vector<RowKind> kinds;
  // The machine epsilon of the coarser side.
  double epsilon = 0;
};

// For each piece: the reference's column for each of its columns, or kUnmapped.
using ColumnMaps = std::vector<Indices>;

struct RowMap {
  struct Piece {
    // The reference's row for each of its rows. kUnmapped for filler.
    Indices rows;
    // False where the values fit another row as well, or fit none.
    std::vector<bool> is_certain;
    // A row that also stands for a second, equal row of the reference: {own row, that row}.
    std::vector<std::pair<int64_t, int64_t>> shared;
  };

  std::vector<Piece> pieces;
  // How many rows were found by value, and how many were put in the place of a row that was not found.
  int64_t found = 0;
  int64_t guessed = 0;
};

// Looks every row of the pieces up among the reference's, in time close to linear. A row that matches nothing
// takes the place of a missing row if its neighbours or its replicas show which, so that it is measured as
// the wrong row that it is. Among equal rows, those of `hint` are preferred.
RowMap find_rows(const RowTables& tables, const ColumnMaps& columns, const RowMap* hint = nullptr);

// Finds which of the reference's channels each piece holds, without knowing its rows. Fails if the values
// show that for no piece.
std::optional<ColumnMaps> find_columns(const RowTables& tables);

// The columns of pieces that have the reference's width, or else are equal shards in rank order.
std::optional<ColumnMaps> contiguous_columns(const RowTables& tables);

}  // namespace lockstep
