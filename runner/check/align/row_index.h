#pragma once

#include <array>
#include <cmath>

#include "align/float_rows.h"

namespace lockstep {

// Finds the nearest of many rows in about logarithmic time. Each row is reduced to a few random projections,
// which a k-d tree holds. A search visits a bounded number of leaves, so a row that is near to none costs no
// more than any other, and then measures its best candidates in full.
class RowIndex {
 public:
  struct Nearest {
    int64_t row = kUnmapped;
    // As relative_distance(), to that row and to the next best.
    float distance = HUGE_VALF;
    float second_distance = HUGE_VALF;
  };

  explicit RowIndex(std::vector<std::span<const float>> rows);

  // Need not find a row that is further than `limit`.
  Nearest nearest(std::span<const float> row, float limit) const;

 private:
  static constexpr size_t kProjections = 16;
  using Sketch = std::array<float, kProjections>;
  struct Point {
    Sketch sketch;
    int64_t row;
  };
  struct Split {
    size_t projection = 0;
    float value = 0;
  };

  Sketch sketch_of(std::span<const float> row) const;
  void build(Range node);
  // Rows with the squared distances of their sketches, the nearest first.
  using Ranking = std::vector<std::pair<float, int64_t>>;
  void search_leaf(Range node, const Sketch& sketch, Ranking& best) const;
  Indices candidates(const Sketch& sketch, float max_squares) const;

  std::vector<std::span<const float>> rows_;
  std::vector<float> signs_;
  // A node of the tree is a range of points. Its split is stored at its middle.
  std::vector<Point> points_;
  std::vector<Split> splits_;
};

}  // namespace lockstep
