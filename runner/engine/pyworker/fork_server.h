#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "cases/python_spec.h"
#include "os/process.h"
#include "pyworker/channel.h"

namespace lockstep {

// A warm Python process. It has imported torch and a model's code, and forks a session for each run.
class ForkServer {
 public:
  struct Terms {
    std::string interpreter;
    Variables env;
    // The file or module that holds the model.
    std::string source;

    bool operator==(const Terms&) const = default;
  };

  // Throws std::runtime_error, naming the interpreter, if it cannot be started.
  explicit ForkServer(Terms terms);

  const Terms& terms() const { return terms_; }
  // Whether it can begin a session.
  bool is_ready();

  // The session's first message says whether it is a fork, or else the nursery itself.
  Channel begin_session(const std::string& model, const std::string& device);
  // Kills the session, if it still lives, and with it a nursery that has not forked it. Returns its exit
  // code, or minus the signal that ended it.
  int end_session(bool is_fork);

 private:
  ForkServer(Terms terms, std::pair<Channel, FileDescriptor> ends);

  Terms terms_;
  Channel control_;
  std::optional<Process> process_;
};

// The few nurseries that a rank keeps, as each holds some hundreds of megabytes.
class ForkServers {
 public:
  // For `python` with a patch's variables. A rank has one session at a time.
  std::shared_ptr<ForkServer> find(const PythonSpec& python, const Variables& patch_env);

 private:
  // The most recently used first.
  std::list<std::shared_ptr<ForkServer>> kept_;
};

}  // namespace lockstep
