#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compare/holding.h"
#include "results/run_record.h"
#include "store/activation_file.h"

namespace lockstep {

// A variant's activation file, and those that it was compared with.
struct ComparedFiles {
  std::filesystem::path variant;
  std::filesystem::path reference;
  std::optional<std::filesystem::path> oracle;
};

// Those of a combination, or of its float32 twin. Nothing unless the first two are there.
std::optional<ComparedFiles> compared_files(const std::filesystem::path& run_folder,
                                            const CombinationRecord& combination, bool twin);

// One sample of a tap as a table, with a row for each token and a column for each channel. All axes but the
// tokens' count as channels, and a complex value as two.
struct TapGrid {
  using Values = std::vector<double>;

  struct Part {
    int rank = 0;
    std::vector<bool> rows;
    std::vector<bool> columns;
    // The variant, with this rank's own values in its part. Empty if no replica disagrees.
    Values own;
  };

  int64_t sample = 0;
  Shape shape;
  DType dtype = DType::float32;
  // None if there is just one row.
  std::optional<int> row_axis;
  // False where the rows are merely the first long axis.
  bool rows_are_tokens = false;
  int64_t rows = 1;
  int64_t columns = 1;
  // Row by row. `oracle` is empty if the rule has none.
  Values reference;
  Values oracle;
  Values variant;
  // False for padding.
  std::vector<bool> real_rows;
  std::vector<bool> real_columns;
  // Where each segment of the rows ([text, image]) starts.
  std::vector<int64_t> segment_starts{0};
  // The samples that shared its forward.
  Range batch;
  // Empty for a file that was written before placements were.
  std::vector<Part> parts;

  // The variant, or each replica's form of it if they disagree.
  std::vector<const Values*> versions() const;
};

// Throws std::runtime_error if a file is damaged.
class GridReader {
 public:
  explicit GridReader(const ComparedFiles& files);

  const HoldingTable& holdings() const { return holdings_; }
  std::vector<TapRow> figures() const { return variant_.figures(); }
  // Nothing unless both sides have the tensor, in one shape.
  std::optional<TapGrid> grid(const std::string& tap, int64_t sample) const;
  std::optional<Array> reference(const std::string& tap, int64_t sample) const {
    return reference_.tap(sample, tap);
  }

 private:
  void add_parts(const std::string& tap, const Holding& holding, const Array& stored, TapGrid& grid) const;

  ActivationReader variant_;
  ActivationReader reference_;
  std::optional<ActivationReader> oracle_;
  HoldingTable holdings_;
};

// |a - b|, with 0 for the same NaN or infinity on both sides, and infinity for one on one side.
double gap_between(double a, double b);

// The stretches that are true.
std::vector<Range> ranges_where(const std::vector<bool>& flags);

}  // namespace lockstep
