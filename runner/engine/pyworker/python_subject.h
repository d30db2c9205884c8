#pragma once

#include <memory>
#include <string>

#include "cases/case.h"
#include "comm/run_group.h"
#include "inputs/subject.h"
#include "pyworker/fork_server.h"
#include "pyworker/python_weights.h"
#include "pyworker/session.h"

namespace lockstep {

// A subject in another process, which takes other requests than forwards too.
class RemoteSubject : public Subject {
 public:
  // Collective over the subject's ranks.
  virtual Json ask(const Json& request, const Session::Handler& handler) = 0;
};

// Builds a rank's Python models, each in a process of its own. Both methods are collective over `team`, and
// the last subject must be gone by then. `device` is as PyTorch writes it: "cpu", "cuda:1".
class PythonModels {
 public:
  std::unique_ptr<RemoteSubject> load(const Case& test_case, const Cell& cell, Precision precision,
                                      RunGroup& team, const std::string& device);
  WeightShapes weight_shapes(const Case& test_case, const Cell& cell, RunGroup& team,
                             const std::string& device);

 private:
  ForkServers nurseries_;
};

}  // namespace lockstep
