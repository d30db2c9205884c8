#pragma once

#include <memory>
#include <string>

#include "cases/case.h"
#include "comm/run_group.h"
#include "inputs/subject.h"
#include "pyworker/fork_server.h"
#include "pyworker/python_weights.h"
#include "pyworker/requests.h"
#include "pyworker/session.h"
#include "pyworker/shared_weights.h"

namespace lockstep {

// A subject that runs in a Python worker. Besides forwards, it accepts any request.
class RemoteSubject : public Subject {
 public:
  // Collective over the subject's ranks.
  virtual Json ask(const Json& request, const Session::Handler& handler) = 0;
};

// Builds a rank's Python models, each in its own process. Both methods are collective over `group`, and the
// previous subject must be destroyed first.
class PythonModels {
 public:
  // `neighbours` are as for SharedWeights.
  explicit PythonModels(std::vector<int> neighbours) : weights_(std::move(neighbours)) {}

  void drop_weights() { weights_.drop(); }
  std::unique_ptr<RemoteSubject> load(const Case& test_case, const Cell& cell, Precision precision,
                                      RunGroup& group, const WorkerDevice& device);
  WeightShapes weight_shapes(const Case& test_case, const Cell& cell, RunGroup& group,
                             const WorkerDevice& device);

 private:
  ForkServers servers_;
  SharedWeights weights_;
};

}  // namespace lockstep
