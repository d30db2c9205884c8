#pragma once

// The data behind the report's heat map: one sample's error in one tap, with tokens as rows and channels as
// columns. All axes other than the token axis count as channels.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "explain/tap_grid.h"

namespace lockstep {

struct ErrorMap {
  std::string tap;
  int64_t sample = 0;
  // True if the tensors are the float32 twin's, because the twin found the first divergence.
  bool from_twin = false;
  Shape shape;
  // The label of the rows: "tokens", "axis 1" if the token axis is unknown, or "" for a single row.
  std::string row_name;
  int64_t tokens = 0;
  int64_t channels = 0;

  // The last cell of a row or column may cover fewer.
  int64_t tokens_per_cell = 1;
  int64_t channels_per_cell = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  // The largest |variant - reference| of any replica, in row-major order. NaN for a cell that is all padding,
  // and infinite where only one side is finite.
  std::vector<double> cells;
  // RMS values for the colour scale. `noise` is the reference's distance from its oracle, or 0 without one.
  double reference_size = 0;
  double noise = 0;

  // In tokens and channels, not cells. An edge is the start of any shard but the first.
  std::vector<int64_t> token_edges;
  std::vector<int64_t> channel_edges;
  std::vector<Range> padded_tokens;
  // The rows and columns that each rank holds. `replica` is left empty.
  std::vector<TapGrid::RankPiece> pieces;
};

// Returns nothing if the tap's tensors were not stored, or the two shapes differ. Throws std::runtime_error
// if a file is damaged.
std::optional<ErrorMap> load_error_map(const std::filesystem::path& run_folder,
                                       const CombinationRecord& combination, const std::string& tap,
                                       int64_t sample, int64_t max_rows = 64, int64_t max_columns = 128);

}  // namespace lockstep
