#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/array.h"

// Describes which part of a tap each rank holds.
//
// A rank records a TapPiece: its values and a Placement. The Placement locates those values in the full
// tensor, with a Shard for each tensor axis that is split and a PaddedAxis for each one that has padding.
//
// A Shard and a Spread describe a split from two sides. A Shard belongs to a tensor axis, and gives one
// rank's exact index ranges. A Spread belongs to a layout axis such as tp, and gives only the rule that all
// ranks follow. Built-in layers declare Shards. Python models and a case's `placements` give at most Spreads,
// which the Aligner turns into Shards. assemble() then joins the pieces, and needs only the Shards.
namespace lockstep {

// One rank's part of a tensor axis of length `extent`. The piece is the `held` ranges, concatenated.
struct Shard {
  int axis = 0;
  int64_t extent = 0;
  std::vector<Range> held;

  bool operator==(const Shard&) const = default;
};

// One section of a padded axis, such as the text in [text, image].
struct Segment {
  // The length in this forward, including any padding that was kept.
  int64_t extent = 0;
  // The number of padded positions that `padding: trim` removed. They are not counted in `extent`.
  int64_t trimmed = 0;
  // The number of real (unpadded) positions in each sample of this forward. Empty if there is no padding.
  std::vector<int64_t> lengths;
  // True for left padding, as in decoders: the real positions come last, and trimming removes the start.
  bool pads_first = false;

  // Returns the first `count` of `size` positions, or the last `count` under left padding.
  Range real_end(int64_t count, int64_t size) const {
    return Range{0, count}.shifted(pads_first ? size - count : 0);
  }
  bool operator==(const Segment&) const = default;
};

struct PaddedAxis {
  int axis = 0;
  std::vector<Segment> segments;

  bool operator==(const PaddedAxis&) const = default;
};

// How a tap is distributed over one layout axis, like DTensor's Replicate(), Partial() and Shard(dim).
struct Spread {
  enum class Kind : uint8_t { unknown, replicated, partial, shard };
  // Which positions rank r of n holds: chunk r; chunks r and 2n - 1 - r of 2n; or every n-th from r on.
  enum class Order : uint8_t { contiguous, zigzag, striped };

  Kind kind = Kind::unknown;
  // For `shard`: the tensor axis, and the relative lengths of its sections if each is split separately.
  int axis = 0;
  std::vector<int64_t> segments;
  Order order = Order::contiguous;
  // The indices of the `segments` that every rank holds whole.
  std::vector<int64_t> replicated_segments;

  bool operator==(const Spread&) const = default;
};

// The position of one rank's piece in the full tensor. Ranks with equal shards hold replicas.
struct Placement {
  // The batch axis, in which each sample is contiguous. Absent if all samples share the tensor.
  std::optional<int> sample_axis;
  std::vector<Shard> shards;
  std::vector<PaddedAxis> padded;
  // One for each of Layout::axes(), or empty. A Python model's piece arrives with no other field set.
  std::vector<Spread> spreads;
  // Set if the rank has only its pipeline stage of the module. Ranks with the same modules have the same
  // number.
  std::optional<int> stage;

  bool operator==(const Placement&) const = default;
};

// A module's output on one rank in one forward.
struct TapPiece {
  std::string name;
  // The samples of the case that this rank ran in this forward.
  Range samples;
  Placement placement;
  Array values;
};

// Returns the shape of the full tensor, given the shape of one piece.
inline Shape whole_shape(Shape shape, const Placement& placement) {
  for (const Shard& shard : placement.shards) shape.at(shard.axis) = shard.extent;
  return shape;
}
inline Shape whole_shape(const TapPiece& piece) { return whole_shape(piece.values.shape(), piece.placement); }

}  // namespace lockstep
