#pragma once

#include <algorithm>

#include "comm/run_group.h"
#include "inputs/subject.h"

namespace lockstep {

// Keeps a team's ranks in touch while they wait for their subjects and no taps are taken.
class Heartbeat final : public TapSink {
 public:
  explicit Heartbeat(RunGroup& team) : team_(team) {}

  bool wants(std::string_view /*tap*/) const override { return false; }
  void add(TapPiece /*piece*/) override {}
  void meet_peers() override { team_.share(kBusy); }

  // Every rank calls this when its wait is over.
  void finish() {
    while (std::ranges::count(team_.share(""), kBusy) > 0) {
    }
  }

 private:
  static constexpr const char* kBusy = "busy";

  RunGroup& team_;
};

}  // namespace lockstep
