// Describes a token axis and how it is sharded over the ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/mesh.h"
#include "core/placement.h"

namespace lockstep {

// The axis consists of segments, such as [text, image]. Each segment is split separately, so a rank holds
// [its part of the text, its part of the image].
struct Tokens {
  enum class Spread : uint8_t {
    // Every rank has all tokens.
    whole,
    // Split over ring, ulysses and sp.
    sequence,
    // Split again over tp. This is the state between TP regions with `tp_sequence`.
    sequence_and_tp,
  };

  std::vector<Segment> segments;
  Spread spread = Spread::whole;

  // The number of tokens on all ranks together, including padding.
  int64_t total() const;
  // The positions that this rank holds, one range per segment.
  std::vector<Range> held(const Mesh& mesh) const;
  // The positions that the rank at `index` along Axis::sequence holds inside a TP region.
  std::vector<Range> held_in_sequence(const Mesh& mesh, int index) const;
  // Of the rows that this rank holds inside a TP region, those that tp rank `index` keeps outside the region.
  std::vector<Range> kept_by_tp(const Mesh& mesh, int index) const;
};

}  // namespace lockstep
