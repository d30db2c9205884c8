#pragma once

#include <filesystem>
#include <memory>

#include "inputs/subject.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"
#include "results/interventions.h"

namespace lockstep {

// Forwards one rank's taps to another sink. For `lockstep explain` it also enables probes, and replaces
// module results with the reference's.
class InterveningSink final : public TapSink {
 public:
  InterveningSink(TapSink& taps, const Interventions& requested) : taps_(taps), requested_(requested) {}

  // Starts replacing module results, if `explain` requested it for this run.
  void replay_if_requested(const Plan& plan, const Run& run, int rank, std::filesystem::path run_folder,
                           StoredRuns& stored);

  bool wants(std::string_view tap) const override { return taps_.wants(tap); }
  bool wants_all() const override { return taps_.wants_all(); }
  void add(TapPiece piece) override { taps_.add(std::move(piece)); }
  void meet_peers() override { taps_.meet_peers(); }

  bool intervenes() const override { return !requested_.empty(); }
  bool probes(std::string_view tap) const override;
  std::optional<Array> substitute(const TapPiece& piece) override;
  bool substitutes_step_inputs() const override { return replay_ != nullptr; }

 private:
  TapSink& taps_;
  const Interventions& requested_;
  int rank_ = 0;
  std::filesystem::path run_folder_;
  // Both are null unless this run is replayed.
  const Interventions::Replay* replay_ = nullptr;
  std::shared_ptr<StoredTaps> reference_;
};

}  // namespace lockstep
