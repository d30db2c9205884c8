#pragma once

// Loads a diverged tap's tensors and finds its wrong rows and columns, for the `where` and `pattern` steps.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cases/case.h"
#include "compare/tolerance.h"
#include "explain/tap_grid.h"

namespace lockstep::explain {

// The opened activation files of one combination. Throws std::runtime_error if a file is damaged.
struct ComparedRun {
  ComparedRun(const ComparedFiles& files, const Case& test_case, Cell cell, bool twin_agreed)
      : reader(files),
        test_case(test_case),
        cell(std::move(cell)),
        twin_agreed(twin_agreed),
        rows(reader.figures()) {}

  GridReader reader;
  const Case& test_case;
  Cell cell;
  // True if the same combination passes in float32.
  bool twin_agreed;
  // Sorted by tap order, then by sample.
  std::vector<TapRow> rows;

  std::vector<int64_t> diverged_samples(const std::string& tap) const;
};

// True for a tap that is blamed because its rows are in other places or missing, although their values agree.
bool is_only_misplaced(const TapRow& row);

struct DivergedTap {
  const ComparedRun& run;
  std::string tap;
  std::vector<int64_t> diverged_samples;
  // One grid for each sample of the first few diverged batches, all of the same shape. Padded columns are set
  // to zero, and so are NaNs, infinities and large outliers that both sides share.
  std::vector<TapGrid> grids;
  Tolerance tolerance;
  bool is_by_jitter = false;

  const TapGrid& front() const { return grids.front(); }
  // Returns up to `limit` compared taps that precede this one, nearest first.
  std::vector<std::string> taps_before(size_t limit) const;
};

// Returns nothing if the tap's tensors were not stored, or the two shapes differ.
std::optional<DivergedTap> load_diverged_tap(const ComparedRun& run, const std::string& tap);

// One token of one replica of one sample.
struct GridRow {
  const TapGrid* grid = nullptr;
  const TapGrid::Values* values = nullptr;
  int64_t index = 0;

  std::span<const double> in(const TapGrid::Values& all) const {
    return std::span(all).subspan(index * grid->columns, grid->columns);
  }
  std::span<const double> actual() const { return in(*values); }
  std::span<const double> expected() const { return in(grid->reference); }
};

// The rows and columns of a diverged tap that are wrong.
struct ErrorRegion {
  std::vector<GridRow> rows;
  // True for each column that is wrong within `rows`.
  std::vector<bool> columns;
  // The RMS over `rows` of the actual error, and of the error expected from rounding alone.
  double error = 0;
  double noise = 0;

  static ErrorRegion of(const DivergedTap& diverged, std::vector<GridRow> rows, Rule rule);
  // Returns true if the piece contains a wrong column.
  bool overlaps(const TapGrid::RankPiece& piece) const;
  // Flags the rows that are wrong in any sample or replica.
  std::vector<bool> row_flags() const;
};

// Under `calibrated`, a row or column is wrong if it would fail alone, or its error is near the worst.
ErrorRegion find_error_region(const DivergedTap& diverged, Rule rule);

}  // namespace lockstep::explain
