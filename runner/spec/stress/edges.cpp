#include "stress/edges.h"

#include <algorithm>
#include <array>

#include "inputs/random.h"

namespace lockstep {
namespace {

// A length up to a shard's edge leaves the shards behind it all padding.
enum class Edge : uint8_t {
  one_token,
  at_shard_edge,
  uneven_size,
  past_shard_edge,
  before_shard_edge,
  tiny_size
};
constexpr int kEdgeKinds = 6;
constexpr int kAttemptsAtOwnSizes = 8;
// Further samples take these lengths again.
constexpr int64_t kMostLengths = 8;

class EdgeDice {
 public:
  explicit EdgeDice(const EdgeDraw& draw) : stream_(draw.turn, "stress", draw.attempt) {}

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

int64_t size_at_edge(const Knob& knob, Edge edge, int64_t split, bool may_stay, EdgeDice& dice) {
  if (!knob.resizes()) return knob.dim.size;
  const int64_t even = std::max<int64_t>(1, knob.dim.size / knob.step / split) * split;
  std::vector<int64_t> steps{even - 1, even + 1};
  if (edge == Edge::tiny_size) {
    steps = {1, split - 1, split + 1};
  } else if (edge != Edge::uneven_size) {
    if (may_stay) return knob.dim.size;
    steps.insert(steps.end(), {even, 1 + dice.below(even)});
  }
  // One that is out of range would come back to the case's own size.
  std::erase_if(steps, [&](int64_t each) { return each * knob.step > knob.most; });
  return std::max(knob.least, steps.empty() ? 0 : dice.one_of(steps) * knob.step);
}

std::vector<int64_t> lengths_at_edge(const Knob& knob, int64_t size, Edge edge, int64_t split,
                                     int64_t samples, EdgeDice& dice) {
  const int64_t step = knob.length_step;
  const int64_t border = split_range(size, split, 1 + dice.below(split - 1)).begin;
  // By Edge.
  const std::array<int64_t, kEdgeKinds> own{1, border, size, border + step, border - step, 1};
  std::vector<int64_t> lengths{own.at(static_cast<size_t>(edge))};
  std::vector<int64_t> others{1, border - step, border, border + step, size - step, size};
  std::erase(others, lengths[0]);
  while (std::ssize(lengths) < std::min(samples, kMostLengths)) lengths.push_back(dice.one_of(others));
  std::ranges::rotate(lengths, lengths.begin() + dice.below(std::ssize(lengths)));
  for (int64_t& length : lengths) length = std::min(size, std::max(step, length / step * step));
  return lengths;
}

}  // namespace

std::vector<Dim> draw_at_edges(const std::vector<Knob>& knobs, const EdgeDraw& draw) {
  EdgeDice dice(draw);
  const auto edge = static_cast<Edge>(draw.turn % kEdgeKinds);
  const int64_t split = dice.one_of(draw.splits);
  // In the first round the edges of lengths keep the sizes, so that what they find is easy to read.
  const bool sizes_may_stay =
      draw.turn < kEdgeKinds && draw.attempt < kAttemptsAtOwnSizes &&
      std::ranges::any_of(knobs, [](const Knob& knob) { return knob.length_step > 0; });
  std::vector<Dim> dims;
  dims.reserve(knobs.size());
  for (const Knob& knob : knobs) {
    Dim& dim = dims.emplace_back(knob.dim);
    dim.size = size_at_edge(knob, edge, split, sizes_may_stay, dice);
    if (knob.length_step > 0) dim.lengths = lengths_at_edge(knob, dim.size, edge, split, draw.samples, dice);
  }
  return dims;
}

}  // namespace lockstep
