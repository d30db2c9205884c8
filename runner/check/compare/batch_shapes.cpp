#include "compare/batch_shapes.h"

#include <fmt/format.h>
#include <algorithm>
#include <set>

namespace lockstep {
namespace {

// For each sample, the ranges that it has on one axis.
struct SampleSplit {
  int axis = 0;
  std::vector<std::vector<Range>> ranges;
  bool drops_axis = false;
  // If the batch is padded to its longest sample: how much padding each sample has on each axis.
  std::vector<Shape> padding;
  bool pads_first = false;

  bool operator==(const SampleSplit&) const = default;
};

// The shape of each sample in the reference. Empty unless all have the tap.
std::vector<Shape> reference_shapes(const TapPiece& piece, StoredTaps& reference) {
  std::vector<Shape> shapes;
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    const std::optional<Array> values = reference.tap(sample, piece.name);
    if (!values || (!shapes.empty() && values->shape().size() != shapes.front().size())) return {};
    shapes.push_back(values->shape());
  }
  return shapes;
}

// The batch is repeated in `blocks` blocks along the axis.
SampleSplit split_in_blocks(int axis, int64_t extent, int64_t samples, int64_t blocks) {
  SampleSplit split{axis, std::vector<std::vector<Range>>(samples)};
  for (int64_t part = 0; part < blocks * samples; ++part)
    split.ranges[part % samples].push_back(split_range(extent, blocks * samples, part));
  return split;
}

bool are_ragged(const std::vector<Shape>& shapes) {
  return std::ranges::count(shapes, shapes.front()) < std::ssize(shapes);
}

// By sample and axis: how much shorter it is than the longest sample.
std::vector<Shape> padding_to_longest(const std::vector<Shape>& shapes) {
  std::vector<Shape> padding = shapes;
  for (size_t axis = 0; axis < shapes.front().size(); ++axis) {
    const int64_t longest =
        std::ranges::max(shapes, {}, [&](const Shape& shape) { return shape[axis]; })[axis];
    for (Shape& each : padding) each[axis] = longest - each[axis];
  }
  return padding;
}

std::vector<SampleSplit> possible_sample_splits(const Shape& own, const std::vector<Shape>& shapes,
                                                std::optional<int> folded_axis) {
  const int64_t samples = std::ssize(shapes);
  std::vector<SampleSplit> splits;
  for (int axis = 0; axis < std::ssize(own); ++axis) {
    if (own.size() == shapes.front().size() + 1 && own[axis] == samples)
      splits.emplace_back(split_in_blocks(axis, samples, samples, 1)).drops_axis = true;
    if (own.size() != shapes.front().size()) continue;
    // Guidance concatenates two to four copies, and a sequence-first model one for each token.
    const int64_t each = own[axis] % samples == 0 && axis == folded_axis ? own[axis] / samples : 1;
    for (const int64_t blocks : std::set<int64_t>{2, 3, 4, each}) {
      if (blocks > 1 && each % blocks == 0)
        splits.push_back(split_in_blocks(axis, own[axis], samples, blocks));
    }
    SampleSplit packed{axis};
    int64_t end = 0;
    for (const Shape& shape : shapes) {
      packed.ranges.push_back({{end, end + shape[axis]}});
      end += shape[axis];
    }
    if (!are_ragged(shapes) || end != own[axis]) continue;
    splits.push_back(packed);
    SampleSplit padded = split_in_blocks(axis, own[axis], samples, 1);
    padded.padding = padding_to_longest(shapes);
    const auto fits = [&](const Shape& padding) {
      return padding[axis] == 0 && std::ranges::equal(padding, own, std::less_equal());
    };
    if (!std::ranges::all_of(padded.padding, fits)) continue;
    splits.push_back(padded);
    splits.emplace_back(padded).pads_first = true;
  }
  return splits;
}

std::vector<RankPiece> sample_of(std::vector<RankPiece> pieces, const SampleSplit& split, int64_t index) {
  for (auto& [rank, piece] : pieces) {
    piece.samples = Range{index, index + 1}.shifted(piece.samples.begin);
    piece.values = piece.values.take(split.axis, split.ranges[index]);
    for (int axis = 0; !split.padding.empty() && axis < std::ssize(split.padding[index]); ++axis) {
      const int64_t padding = split.padding[index][axis];
      const Range real{0, piece.values.shape()[axis] - padding};
      if (padding > 0) piece.values = piece.values.take(axis, {real.shifted(split.pads_first ? padding : 0)});
    }
    if (!split.drops_axis) continue;
    Shape shape = piece.values.shape();
    shape.erase(shape.begin() + split.axis);
    piece.values = piece.values.reshaped(shape);
    for (Spread& spread : piece.placement.spreads) spread.axis -= spread.axis > split.axis ? 1 : 0;
  }
  return pieces;
}

// Returns the split that fits the reference better than `whole` does, if there is one.
std::optional<SampleSplit> better_split(const std::vector<RankPiece>& pieces, const Aligned& whole,
                                        const Aligner& aligner, StoredTaps& reference,
                                        const Comparison& comparison) {
  const TapPiece& first = pieces.front().piece;
  const std::vector<Shape> shapes = reference_shapes(first, reference);
  if (shapes.empty()) return {};
  const Shape& own = first.values.shape();
  std::optional<SampleSplit> best;
  // An error that was not measured is about the largest float. A split must be clearly better.
  double best_error = comparison.fit(whole.piece, whole.assembly).error / 2;
  for (const SampleSplit& split : possible_sample_splits(own, shapes, whole.piece.placement.sample_axis)) {
    if (!std::ranges::all_of(pieces, [&](const RankPiece& each) {
          const Shape& shape = each.piece.values.shape();
          return shape.size() == own.size() && shape[split.axis] == own[split.axis] &&
                 (split.padding.empty() || shape == own);
        }))
      continue;
    Comparison::Fit total{true};
    for (int64_t i = 0; i < std::ssize(shapes) && total.error < best_error; ++i) {
      const Aligned alone = aligner.infer(sample_of(pieces, split, i), reference, comparison);
      const Comparison::Fit fit = comparison.fit(alone.piece, alone.assembly);
      total = {total.agrees && fit.agrees, total.error + fit.error};
    }
    if (total.agrees && total.error < best_error) return split;
    // Inside the model, rows that are merely closer may be in yet another order, as an expert's tokens are.
    if (total.error < best_error && (split.drops_axis || !split.padding.empty() || is_output(first.name)))
      std::tie(best, best_error) = std::pair(split, total.error);
  }
  return best;
}

}  // namespace

std::vector<std::vector<RankPiece>> split_by_sample(const std::vector<RankPiece>& pieces,
                                                    const Aligned& whole, const Aligner& aligner,
                                                    StoredTaps& reference, const Comparison& comparison) {
  std::vector<std::vector<RankPiece>> samples;
  const std::optional<SampleSplit> split = better_split(pieces, whole, aligner, reference, comparison);
  for (int64_t i = 0; split && i < std::ssize(split->ranges); ++i)
    samples.push_back(sample_of(pieces, *split, i));
  return samples;
}

bool may_be_reduced_over_ranks(const TapPiece& piece) {
  constexpr int64_t kMaxElements = int64_t{1} << 16;
  const Array& values = piece.values;
  return values.size() == 1 || (values.size() <= kMaxElements && std::ranges::count(values.shape(), 1) == 0);
}

bool has_unusual_sample_axis(const Aligned& whole) {
  const std::optional<int> axis = whole.piece.placement.sample_axis;
  const Shape shape = whole_shape(whole.piece);
  // The reference may have its samples on another axis of 1, as a recurrent state does.
  return axis &&
         (*axis != 0 || shape.front() != whole.piece.samples.size() || std::ranges::count(shape, 1) > 0);
}

std::string batch_layout_problem(const TapPiece& output, const Array& expected, const Aligner& aligner,
                                 StoredTaps& reference, const Comparison& comparison) {
  const Shape& shape = output.values.shape();
  if (shape != expected.shape())
    return fmt::format("it is {} where the reference is {} for the same batch", to_string(shape),
                       to_string(expected.shape()));
  const auto arrangement_of = [&](const Array& values) -> std::optional<SampleSplit> {
    const std::vector<RankPiece> pieces{{0, {output.name, output.samples, {}, values}}};
    const Aligned whole = aligner.infer(pieces, reference, comparison);
    const std::optional<int> axis = whole.piece.placement.sample_axis;
    if (axis && comparison.fit(whole.piece, whole.assembly).agrees) return SampleSplit{*axis};
    return better_split(pieces, whole, aligner, reference, comparison);
  };
  const std::optional<SampleSplit> wanted = arrangement_of(expected);
  return wanted && wanted != arrangement_of(output.values)
             ? "its samples are in another order than the reference's for the same batch"
             : "";
}

bool holds_one_sample(const JudgedRows& judged) {
  constexpr int64_t kMinElements = 4;
  const auto error = [](const TapRow& row) { return row.figures.relative_error; };
  const auto [nearest, furthest] = std::ranges::minmax_element(judged.rows, {}, error);
  return epsilon_of(judged.dtype) > 0 && nearest->state == TapState::pass &&
         nearest->figures.elements >= kMinElements && furthest->state == TapState::diverged &&
         16 * error(*nearest) < error(*furthest);
}

bool is_constant(const std::string& tap, Range samples, StoredTaps& reference, StoredTaps& batch) {
  const std::optional<Array> together = batch.tap(samples.begin, tap);
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    const std::optional<Array> alone = reference.tap(sample, tap);
    if (!together || !alone || !same_bits(*alone, *together)) return false;
  }
  return true;
}

bool belongs_to_whole_batch(const Aligned& whole, StoredTaps& reference, bool with_constants) {
  if (whole.piece.placement.sample_axis) return false;
  const std::vector<Shape> shapes = reference_shapes(whole.piece, reference);
  if (shapes.empty() || are_ragged(shapes)) return false;
  const auto of_sample = [&](int64_t sample) { return *reference.tap(sample, whole.piece.name); };
  if (!with_constants &&
      same_bits(of_sample(whole.piece.samples.begin), of_sample(whole.piece.samples.end - 1)))
    return false;
  const Shape& one = shapes.front();
  const Shape own = whole_shape(whole.piece);
  if (own.size() != one.size()) return own.size() == one.size() + 2;
  int grown = 0;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    const auto padding = reference.padding().find(whole.piece.name);
    const bool is_padded = padding != reference.padding().end() &&
                           std::ranges::count(padding->second, static_cast<int>(axis), &PaddedDim::axis) > 0;
    if (own[axis] < one[axis] && !is_padded) return false;
    grown += own[axis] > one[axis] ? 1 : 0;
  }
  // One sample has no pairs, so a list of pairs is empty in the reference.
  return grown != 1 || element_count(one) == 0;
}

}  // namespace lockstep
