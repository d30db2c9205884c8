#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cases/case.h"
#include "compare/tolerance.h"
#include "explain/tap_grid.h"

namespace lockstep::explain {

// One run of a combination, opened. Throws std::runtime_error if a file is damaged.
struct Examined {
  Examined(const ComparedFiles& files, const Case& its_case, Cell its_cell, bool twin_agrees);

  GridReader reader;
  const Case& test_case;
  Cell cell;
  // Whether the same combination agrees in float32.
  bool twin_agreed;
  // In tap order, and by sample within a tap.
  std::vector<TapRow> rows;
};

// One diverged tap, with what it takes to describe it.
struct DivergedTap {
  const Examined& run;
  std::string tap;
  std::vector<int64_t> diverged_samples;
  // The samples of the first few batches that diverged, all of one shape. Padded columns, and NaNs and
  // infinities that both sides have, are zero.
  std::vector<TapGrid> grids;
  Tolerance tolerance;

  const TapGrid& front() const { return grids.front(); }
  // The compared taps that came before, the nearest first.
  std::vector<std::string> taps_before(size_t most) const;
};

// Nothing if its tensors were not kept, or their shapes differ.
std::optional<DivergedTap> scene_of(const Examined& run, const std::string& tap,
                                    std::vector<int64_t> diverged_samples);

// One token of one replica of one sample.
struct Row {
  const TapGrid* grid = nullptr;
  const TapGrid::Values* version = nullptr;
  int64_t index = 0;

  std::span<const double> in(const TapGrid::Values& values) const {
    return std::span(values).subspan(index * grid->columns, grid->columns);
  }
  std::span<const double> got() const { return in(*version); }
  std::span<const double> expected() const { return in(grid->reference); }
};

// The part of a scene that is wrong.
struct Damage {
  std::vector<Row> rows;
  // Judged on those rows alone.
  std::vector<bool> columns;
  // Root mean squares over those rows: of the error, and of what rounding alone gives.
  double error = 0;
  double noise = 0;

  static Damage of(const DivergedTap& scene, std::vector<Row> rows, Rule rule);
  // Whether the part has a wrong column.
  bool reaches(const TapGrid::Part& part) const;
  // Whatever the sample and the replica.
  std::vector<Range> row_ranges() const;
};

// Under `calibrated` a row or a column is wrong if it would fail on its own, or is not far from the worst.
Damage find_damage(const DivergedTap& scene, Rule rule);

// "token", or "row" where the rows are not known to be tokens.
inline const char* row_noun(const TapGrid& grid) { return grid.rows_are_tokens ? "token" : "row"; }

}  // namespace lockstep::explain
