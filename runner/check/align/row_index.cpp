#include "align/row_index.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>

#include "core/split_mix.h"

namespace lockstep {
namespace {

constexpr int64_t kLeafSize = 8;
constexpr int kMaxLeaves = 48;
constexpr size_t kCandidates = 4;

int64_t middle_of(Range node) { return node.begin + (node.size() / 2); }

}  // namespace

RowIndex::RowIndex(std::vector<std::span<const float>> rows) : rows_(std::move(rows)), splits_(rows_.size()) {
  for (size_t i = 0; !rows_.empty() && i < rows_.front().size(); ++i)
    signs_.push_back((split_mix::mix((i + 1) * split_mix::kStep) & 1U) == 0 ? 1 : -1);
  points_.reserve(rows_.size());
  for (int64_t row = 0; row < std::ssize(rows_); ++row) points_.push_back({sketch_of(rows_[row]), row});
  build({0, std::ssize(points_)});
}

RowIndex::Sketch RowIndex::sketch_of(std::span<const float> row) const {
  Sketch sketch{};
  const auto add = [&](size_t start, size_t count) {
    for (size_t i = 0; i < count; ++i) sketch[i] += signs_[start + i] * row[start + i];
  };
  size_t start = 0;
  for (; start + kProjections <= row.size(); start += kProjections) add(start, kProjections);
  add(start, row.size() - start);
  return sketch;
}

void RowIndex::build(Range node) {
  if (node.size() <= kLeafSize) return;
  const std::span<Point> points = std::span(points_).subspan(node.begin, node.size());
  Sketch low = points.front().sketch;
  Sketch high = low;
  for (const Point& point : points) {
    for (size_t i = 0; i < kProjections; ++i) {
      low[i] = std::min(low[i], point.sketch[i]);
      high[i] = std::max(high[i], point.sketch[i]);
    }
  }
  std::ranges::transform(high, low, high.begin(), std::minus());
  const size_t widest = std::ranges::max_element(high) - high.begin();
  const int64_t middle = middle_of(node);
  std::ranges::nth_element(points, points.begin() + (middle - node.begin), {},
                           [&](const Point& point) { return point.sketch[widest]; });
  splits_[middle] = {widest, points_[middle].sketch[widest]};
  build({node.begin, middle});
  build({middle, node.end});
}

void RowIndex::search_leaf(Range node, const Sketch& sketch, Ranking& best) const {
  for (const Point& point : std::span(points_).subspan(node.begin, node.size())) {
    float squares = 0;
    for (size_t i = 0; i < kProjections; ++i)
      squares += (point.sketch[i] - sketch[i]) * (point.sketch[i] - sketch[i]);
    if (best.size() == kCandidates && squares >= best.back().first) continue;
    const std::pair entry{squares, point.row};
    best.insert(std::ranges::upper_bound(best, entry), entry);
    if (best.size() > kCandidates) best.pop_back();
  }
}

// Visits the leaves in the order of their distance from the sketch.
Indices RowIndex::candidates(const Sketch& sketch, float max_squares) const {
  using Node = std::tuple<float, int64_t, int64_t>;
  std::priority_queue<Node, std::vector<Node>, std::greater<>> nodes;
  nodes.emplace(0, 0, std::ssize(points_));
  Ranking best;
  for (int leaves = 0; leaves < kMaxLeaves && !nodes.empty(); ++leaves) {
    const auto [bound, begin, end] = nodes.top();
    nodes.pop();
    // Rows up to twice as far as the nearest are wanted too, as they may be ties.
    if (!best.empty() && (bound > 4 * best.front().first || (best.size() > 1 && best[1].first == 0))) break;
    Range node{begin, end};
    while (node.size() > kLeafSize) {
      const int64_t middle = middle_of(node);
      const float gap = sketch[splits_[middle].projection] - splits_[middle].value;
      const Range other = gap < 0 ? Range{middle, node.end} : Range{node.begin, middle};
      if (bound + (gap * gap) <= max_squares) nodes.emplace(bound + (gap * gap), other.begin, other.end);
      (gap < 0 ? node.end : node.begin) = middle;
    }
    search_leaf(node, sketch, best);
  }
  Indices rows;
  for (const auto& [squares, row] : best) {
    if (rows.size() < 2 || squares <= 16 * best.front().first) rows.push_back(row);
  }
  return rows;
}

RowIndex::Nearest RowIndex::nearest(std::span<const float> row, float limit) const {
  Nearest found;
  if (rows_.empty()) return found;
  const Sketch sketch = sketch_of(row);
  // Projections keep a distance only roughly.
  const float squares = std::inner_product(sketch.begin(), sketch.end(), sketch.begin(),
                                           1e-4F * static_cast<float>(row.size()));
  for (const int64_t candidate : candidates(sketch, 8 * limit * limit * squares)) {
    const float distance = relative_distance(row, rows_[candidate]);
    if (distance < found.distance) {
      found = {candidate, distance, found.distance};
    } else {
      found.second_distance = std::min(found.second_distance, distance);
    }
  }
  return found;
}

}  // namespace lockstep
