#pragma once

#include <cstdint>
#include <vector>

#include "comm/mesh.h"
#include "core/placement.h"

namespace lockstep {

// A token axis: its segments ([text, image]) and how it is spread over the ranks. Each segment is cut on
// its own, so a rank holds [its text, its image].
struct Tokens {
  enum class Spread : uint8_t {
    // Every rank has all of them.
    whole,
    // Cut over ring, ulysses and sp.
    sequence,
    // Each of those parts cut again over tp: between TP regions under `tp_sequence`.
    sequence_and_tp,
  };

  std::vector<Segment> segments;
  Spread spread = Spread::whole;

  int64_t total() const;
  // The positions on this rank, one range for each segment.
  std::vector<Range> held(const Mesh& mesh) const;
  // The positions of the rank at `index` along Axis::sequence, inside a TP region.
  std::vector<Range> held_in_sequence(const Mesh& mesh, int index) const;
  // Which of this rank's rows inside a TP region the rank at `index` along tp keeps outside it.
  std::vector<Range> kept_by_tp(const Mesh& mesh, int index) const;
};

}  // namespace lockstep
