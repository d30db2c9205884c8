#pragma once

#include <filesystem>
#include <memory>

#include "inputs/subject.h"
#include "judge/stored_runs.h"
#include "plan/plan.h"
#include "results/interventions.h"

namespace lockstep {

// Passes one rank's taps on, and does to them what `lockstep explain` has asked for, if anything.
class InterveningSink final : public TapSink {
 public:
  InterveningSink(TapSink& taps, const Interventions& asked, Role role)
      : taps_(taps), asked_(asked), role_(role) {}

  // From now on it gives substitutes, if this run is one to replay.
  void replay_if_asked(const Plan& plan, const Run& run, int rank, std::filesystem::path run_folder,
                       StoredRuns& stored);

  bool wants(std::string_view tap) const override { return taps_.wants(tap); }
  void add(TapPiece piece) override { taps_.add(std::move(piece)); }
  void meet_peers() override { taps_.meet_peers(); }

  bool intervenes() const override { return !asked_.empty(); }
  bool probes(std::string_view tap) const override;
  std::optional<Array> substitute(const TapPiece& piece) override;

 private:
  TapSink& taps_;
  const Interventions& asked_;
  Role role_;
  int rank_ = 0;
  std::filesystem::path run_folder_;
  // Both are null unless this run is replayed.
  const Interventions::Replay* replay_ = nullptr;
  std::shared_ptr<StoredTaps> reference_;
};

}  // namespace lockstep
