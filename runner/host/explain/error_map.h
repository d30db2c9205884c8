#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "results/run_record.h"

namespace lockstep {

// A picture of one sample's error in one tap: tokens down, channels across. All axes but the tokens' count
// as channels.
struct ErrorMap {
  struct Holder {
    int rank = 0;
    std::vector<Range> tokens;
    std::vector<Range> channels;
  };

  std::string tap;
  int64_t sample = 0;
  // The float32 twin's tensors, as the verdict's first divergence is.
  bool from_twin = false;
  Shape shape;
  // "tokens", or "axis 1" where it is not known to hold them, or "" for a single row.
  std::string row_name;
  int64_t tokens = 0;
  int64_t channels = 0;

  // A cell covers this many, and the last of a row or column may cover fewer.
  int64_t tokens_per_cell = 1;
  int64_t channels_per_cell = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  // Row by row, the largest |variant - reference| of any replica. NaN for a cell that is all padding, and
  // infinite where only one side is finite.
  std::vector<double> cells;
  // Root mean squares, to scale colours by. `noise` is the reference's distance from its oracle, or 0.
  double reference_size = 0;
  double noise = 0;

  // All in tokens and channels, not cells. An edge is the first position of a shard other than the first.
  std::vector<int64_t> token_edges;
  std::vector<int64_t> channel_edges;
  std::vector<Range> padded_tokens;
  std::vector<Holder> holders;
};

// Nothing if the run did not keep the tap's tensors, or their shapes differ. Throws std::runtime_error if a
// file is damaged.
std::optional<ErrorMap> load_error_map(const std::filesystem::path& run_folder,
                                       const CombinationRecord& combination, const std::string& tap,
                                       int64_t sample, int64_t most_rows = 64, int64_t most_columns = 128);

}  // namespace lockstep
