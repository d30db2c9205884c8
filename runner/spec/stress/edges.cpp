#include "stress/edges.h"

#include <algorithm>
#include <array>

#include "inputs/random.h"

namespace lockstep {
namespace {

// A length that ends at a shard boundary leaves all later shards with only padding.
enum class Edge : uint8_t {
  one_token,
  at_shard_edge,
  uneven_size,
  past_shard_edge,
  before_shard_edge,
  tiny_size
};
static_assert(static_cast<int>(Edge::uneven_size) == kUnevenSizeDraw);
constexpr int kEdgeKinds = 6;
constexpr int kAttemptsAtOwnSizes = 8;
// Further samples reuse these lengths.
constexpr int64_t kMaxLengths = 8;

class EdgeRandom {
 public:
  explicit EdgeRandom(const EdgeDraw& draw) : stream_(draw.index, "stress", draw.attempt) {}

  int64_t below(int64_t count) {
    int64_t value = 0;
    stream_.integers(drawn_++, 0, count, {&value, 1});
    return value;
  }
  int64_t one_of(const std::vector<int64_t>& values) { return values[below(std::ssize(values))]; }

 private:
  RandomStream stream_;
  int64_t drawn_ = 0;
};

int64_t size_at_edge(const VariableDim& variable, Edge edge, int64_t split, bool may_stay,
                     EdgeRandom& random) {
  if (!variable.resizes()) return variable.dim.size;
  const int64_t even = std::max<int64_t>(1, variable.dim.size / variable.step / split) * split;
  std::vector<int64_t> steps{even - 1, even + 1};
  if (edge == Edge::tiny_size) {
    steps = {1, split - 1, split + 1};
  } else if (edge != Edge::uneven_size) {
    if (may_stay) return variable.dim.size;
    steps.insert(steps.end(), {even, 1 + random.below(even)});
  }
  // Drop sizes that are out of range. Clamping them would only repeat the case's own size.
  std::erase_if(steps, [&](int64_t each) { return each * variable.step > variable.max_size; });
  return std::max(variable.min_size, steps.empty() ? 0 : random.one_of(steps) * variable.step);
}

std::vector<int64_t> lengths_at_edge(const VariableDim& variable, int64_t size, Edge edge, int64_t split,
                                     int64_t samples, EdgeRandom& random) {
  const int64_t step = variable.length_step;
  const int64_t border = split_range(size, split, 1 + random.below(split - 1)).begin;
  // Indexed by Edge.
  const std::array<int64_t, kEdgeKinds> own{1, border, size, border + step, border - step, 1};
  std::vector<int64_t> lengths{own.at(static_cast<size_t>(edge))};
  std::vector<int64_t> others{1, border - step, border, border + step, size - step, size};
  std::erase(others, lengths[0]);
  while (std::ssize(lengths) < std::min(samples, kMaxLengths)) lengths.push_back(random.one_of(others));
  std::ranges::rotate(lengths, lengths.begin() + random.below(std::ssize(lengths)));
  for (int64_t& length : lengths) length = std::min(size, std::max(step, length / step * step));
  return lengths;
}

}  // namespace

std::vector<Dim> draw_at_edges(const std::vector<VariableDim>& variables, const EdgeDraw& draw) {
  EdgeRandom random(draw);
  const auto edge = static_cast<Edge>(draw.index % kEdgeKinds);
  const int64_t split = random.one_of(draw.splits);
  // In the first cycle, variations of lengths keep the original sizes, so that a failure is easy to
  // interpret.
  const bool sizes_may_stay =
      draw.index < kEdgeKinds && draw.attempt < kAttemptsAtOwnSizes &&
      std::ranges::any_of(variables, [](const VariableDim& variable) { return variable.length_step > 0; });
  std::vector<Dim> dims;
  dims.reserve(variables.size());
  for (const VariableDim& variable : variables) {
    Dim& dim = dims.emplace_back(variable.dim);
    dim.size = size_at_edge(variable, edge, split, sizes_may_stay, random);
    if (variable.length_step > 0)
      dim.lengths = lengths_at_edge(variable, dim.size, edge, split, draw.samples, random);
  }
  return dims;
}

}  // namespace lockstep
