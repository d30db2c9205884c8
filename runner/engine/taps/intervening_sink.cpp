#include "taps/intervening_sink.h"

#include "cases/tap_name.h"
#include "compare/reference_piece.h"
#include "core/glob.h"

namespace lockstep {

void InterveningSink::replay_if_requested(const Plan& plan, const Run& run, int rank,
                                          std::filesystem::path run_folder, StoredRuns& stored) {
  const auto found = requested_.replays.find(run.id);
  if (found == requested_.replays.end() || !run.reference) return;
  rank_ = rank;
  run_folder_ = std::move(run_folder);
  replay_ = &found->second;
  reference_ = stored.open(run_folder_ / plan.runs.at(*run.reference).file);
}

bool InterveningSink::probes(std::string_view tap) const {
  return any_glob_matches(requested_.probes, tap) && wants(tap);
}

std::optional<Array> InterveningSink::substitute(const TapPiece& piece) {
  if (replay_ == nullptr || is_output(piece.name) || is_input_gradient(piece.name)) return std::nullopt;
  const ShardMap* shard_map = replay_->shard_maps.find(piece.name, piece.samples.begin);
  std::optional<Array> values;
  if (shard_map != nullptr && !replay_->spared.contains(piece.name))
    values = reference_piece(piece, rank_, *shard_map, *reference_);
  if (!values) note_unreplaced(run_folder_, rank_, piece.name);
  return values;
}

}  // namespace lockstep
