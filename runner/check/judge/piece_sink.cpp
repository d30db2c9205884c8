#include "judge/piece_sink.h"

#include <fmt/format.h>

namespace lockstep {

std::optional<Aligner> aligner_for(const Case& test_case, const Cell& cell) {
  if (!test_case.model.python) return std::nullopt;
  return Aligner(
      {cell, test_case.samples, test_case.presets.at(cell.preset).dims, test_case.model.python->placements});
}

Aligned assemble_declared(const std::vector<RankPiece>& pieces, int ranks_per_forward) {
  if (std::ssize(pieces) == ranks_per_forward) return {pieces.front().piece, assemble(pieces)};
  return {pieces.front().piece,
          {{}, fmt::format("only {} of {} ranks called this module", pieces.size(), ranks_per_forward)}};
}

}  // namespace lockstep
