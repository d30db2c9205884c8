#pragma once

#include <optional>
#include <vector>

#include "compare/aligner.h"

namespace lockstep {

// Takes one run's taps, each as the pieces that the ranks of one forward returned, in rank order.
class PieceSink {
 public:
  virtual ~PieceSink() = default;

  virtual void add(const std::vector<RankPiece>& pieces) = 0;
  // The same, for an output of the warm-up request.
  virtual void add_warm_up(const std::vector<RankPiece>& pieces) = 0;
  // For a reference, after its forwards: the shapes and the padding of its outputs.
  virtual BackwardNotes describe_outputs() const { return {}; }
  // Call once, after the last tap. `notes` are about the run that made the taps.
  virtual Outcome finish(const RunNotes& notes) = 0;
  // Call after finish(). Renames the run's file to its final path.
  virtual void commit() = 0;
};

// Returns a Python model's Aligner, or nullopt for a built-in family, whose layers declare their placements.
// With `shift`, sample i has the lengths of sample i + shift.
std::optional<Aligner> aligner_for(const Case& test_case, const Cell& cell, int64_t shift = 0);

// Assembles pieces by the placements that they declare. A tap that some ranks of the forward lack is not
// assembled.
Aligned assemble_declared(const std::vector<RankPiece>& pieces, int ranks_per_forward);

}  // namespace lockstep
