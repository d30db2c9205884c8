#pragma once

#include <memory>
#include <string>

#include "bridge/nursery.h"
#include "bridge/python_weights.h"
#include "bridge/session.h"
#include "cases/case.h"
#include "comm/team.h"
#include "subjects/subject.h"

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
                                      Team& team, const std::string& device);
  WeightShapes weight_shapes(const Case& test_case, const Cell& cell, Team& team, const std::string& device);

 private:
  Nurseries nurseries_;
};

}  // namespace lockstep
