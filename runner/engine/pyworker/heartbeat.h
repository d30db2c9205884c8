#pragma once

#include <algorithm>

#include "comm/run_group.h"
#include "inputs/subject.h"

namespace lockstep {

// A TapSink that takes no taps. While ranks wait for their workers, it lets them notice a peer's failure.
class Heartbeat final : public TapSink {
 public:
  explicit Heartbeat(RunGroup& group) : group_(group) {}

  bool wants(std::string_view /*tap*/) const override { return false; }
  void add(TapPiece /*piece*/) override {}
  void meet_peers() override { group_.share(kBusy); }

  // Collective: returns when every rank has finished waiting.
  void finish() {
    while (std::ranges::count(group_.share(""), kBusy) > 0) {
    }
  }

 private:
  static constexpr const char* kBusy = "busy";

  RunGroup& group_;
};

}  // namespace lockstep
