#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/array.h"

namespace lockstep {

// One rank's part of an axis that is `extent` long: the ranges that it holds, end to end.
struct Shard {
  int axis = 0;
  int64_t extent = 0;
  std::vector<Range> held;

  bool operator==(const Shard&) const = default;
};

// A stretch of an axis, such as the text in [text, image].
struct Segment {
  // Its length in this forward.
  int64_t extent = 0;
  // How many more positions `padding: trim` cut from its end.
  int64_t trimmed = 0;
  // The real positions at its start, for each sample of this forward. Empty if all are real.
  std::vector<int64_t> lengths;
  // The other way round, as decoders pad: the real positions are at its end, and its start is trimmed.
  bool pads_first = false;

  // Where `count` positions lie, counted from the real end of a stretch of `size`.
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

// How a tap lies along one axis of the layout.
struct Spread {
  enum class Kind : uint8_t { unknown, replicated, partial, shard };

  Kind kind = Kind::unknown;
  // For a shard: the tap's axis, and the proportions of its segments if it has several.
  int axis = 0;
  std::vector<int64_t> segments;

  bool operator==(const Spread&) const = default;
};

// Where one rank's tensor lies in the whole. Ranks with equal shards hold replicas.
struct Placement {
  // The axis that holds this forward's samples, sample-major. None if they all share the tensor.
  std::optional<int> sample_axis;
  std::vector<Shard> shards;
  std::vector<PaddedAxis> padded;
  // A Python model's piece comes with no more than this, for each of Layout::axes(), and perhaps with
  // nothing.
  std::vector<Spread> spreads;

  bool operator==(const Placement&) const = default;
};

// What one rank saw a module return in one forward.
struct TapPiece {
  std::string name;
  // The case's samples that went through this forward on this rank.
  Range samples;
  Placement placement;
  Array values;
};

// Of the tap that a piece belongs to.
inline Shape whole_shape(Shape shape, const Placement& placement) {
  for (const Shard& shard : placement.shards) shape.at(shard.axis) = shard.extent;
  return shape;
}
inline Shape whole_shape(const TapPiece& piece) { return whole_shape(piece.values.shape(), piece.placement); }

}  // namespace lockstep
