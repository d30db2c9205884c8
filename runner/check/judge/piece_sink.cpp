#include "judge/piece_sink.h"

#include <fmt/format.h>
#include <algorithm>

namespace lockstep {

std::optional<Aligner> aligner_for(const Case& test_case, const Cell& cell, int64_t shift) {
  if (!test_case.model.python) return std::nullopt;
  std::vector<Dim> dims = test_case.presets.at(cell.preset).dims;
  for (Dim& dim : dims) {
    if (!dim.lengths.empty())
      std::ranges::rotate(dim.lengths, dim.lengths.begin() + (shift % std::ssize(dim.lengths)));
  }
  return Aligner({cell, test_case.samples, dims, test_case.model.python->placements});
}

Aligned assemble_declared(const std::vector<RankPiece>& pieces, int ranks_per_forward) {
  if (std::ssize(pieces) == ranks_per_forward) return {pieces.front().piece, assemble(pieces)};
  return {pieces.front().piece,
          {{}, fmt::format("only {} of {} ranks called this module", pieces.size(), ranks_per_forward)}};
}

}  // namespace lockstep
