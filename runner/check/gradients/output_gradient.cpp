#include "gradients/output_gradient.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "compare/array_math.h"
#include "compare/reference_piece.h"
#include "inputs/random.h"

namespace lockstep {
namespace {

Array with_zero_padding(const Array& values, const std::vector<PaddedAxis>& padded) {
  if (padded.empty()) return values;
  const Array positions(DType::int64, values.shape());
  std::iota(positions.as<int64_t>().begin(), positions.as<int64_t>().end(), 0);
  const Array real = SampleView(values, {.padded = padded}, 1, 0).real_part(positions);
  const Array zeroed(DType::uint8, values.shape());
  const std::span<uint8_t> flags = zeroed.as<uint8_t>();
  std::ranges::fill(flags, 1);
  for (const int64_t position : real.as<const int64_t>()) flags[position] = 0;
  return with_zeros(values, zeroed);
}

}  // namespace

Array OutputGradients::random(const std::string& name, int64_t sample, const Shape& shape,
                              DType dtype) const {
  const Array values(is_complex(dtype) ? DType::complex64 : DType::float32, shape);
  RandomStream(seed_, in_phase(Phase::gradient, name), sample).normal(0, 0, 1, values.as<float>());
  return (is_complex(dtype) ? values : values.cast(rounded_)).cast(dtype);
}

std::optional<Array> OutputGradients::of(const TapPiece& output) {
  const auto found = reference_.outputs.find(output.name);
  if (found == reference_.outputs.end()) return std::nullopt;
  const Shape& shape = found->second;
  const DType dtype = output.values.dtype();
  const PaddingMap& padding = reference_.output_padding;

  // The other ranks' shapes are not known here, so a stated shard is taken to be as large as theirs.
  const int ranks = aligner_.layout().ranks_per_forward();
  const TapPiece blank{output.name, output.samples, {}, Array::zeros(dtype, output.values.shape())};
  std::vector<RankPiece> pieces;
  pieces.reserve(ranks);
  for (int i = 0; i < ranks; ++i) pieces.push_back({(rank_ / ranks * ranks) + i, blank});
  const std::optional<Aligned> aligned =
      shape == Shape{-1} ? std::nullopt : aligner_.by_shape(pieces, shape, padding);
  const std::optional<int> axis = aligned ? aligned->piece.placement.sample_axis : std::nullopt;
  if (aligned && !aligned->assembly.versions.empty() &&
      (output.samples.size() == 1 || (axis && shape[*axis] == 1))) {
    NoTaps none;
    MemoryTaps samples(none);
    for (int64_t sample = output.samples.begin; sample < output.samples.end; ++sample) {
      const TapPiece one{output.name, {sample, sample + 1}, {}, random(output.name, sample, shape, dtype)};
      samples.put(sample, one.name, with_zero_padding(one.values, aligner_.untrimmed_axes_of(one, padding)));
    }
    // Each term of a sum gets the whole gradient.
    return reference_piece(blank, rank_, ShardMap::of(aligned->piece, aligned->assembly, {}), samples);
  }

  are_by_sample_ = false;
  const auto is_shard = [](const MeshAxis& each) { return each.spread.kind == Spread::Kind::shard; };
  const auto is_trimmed = [](const PaddedAxis& padded) {
    return std::ranges::any_of(padded.segments, [](const Segment& segment) { return segment.trimmed > 0; });
  };
  if (std::ranges::any_of(aligner_.known_mesh(pieces), is_shard) ||
      std::ranges::any_of(aligner_.padded_axes_of(output, shape, padding), is_trimmed)) {
    problem_ = fmt::format(
        "'backward: true' cannot give '{}' the reference's gradient, as it is sharded unevenly, or is "
        "sharded or trimmed and no plain stack of samples; compute a loss in backward.step",
        output.name);
  }
  return random(output.name, output.samples.begin, output.values.shape(), dtype);
}

}  // namespace lockstep
