#pragma once

#include "cases/case.h"
#include "inputs/subject.h"
#include "pyworker/channel.h"

namespace lockstep {

// The rank's end of python/lockstep/worker/steps.py, for a Python model or a script.
class StepServer {
 public:
  explicit StepServer(const Case& test_case)
      : steps_(test_case.steps), renames_(test_case.model.rename_taps) {}

  // The `steps` field of a forward's request. Null for a case without a loop.
  Json request(const ForwardOptions& forward) const;
  // Answers a question about the loop. Returns false for any other message.
  bool serve(const Json& message, Channel& channel, const StepOptions& options) const;
  // Reads the fields about the loop from the reply to a forward.
  void read_reply(const Json& reply, ForwardReport& report) const;

 private:
  std::optional<StepsSpec> steps_;
  Renames renames_;
};

}  // namespace lockstep
