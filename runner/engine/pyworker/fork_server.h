#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "cases/python_spec.h"
#include "os/process.h"
#include "pyworker/channel.h"
#include "results/fingerprints.h"

namespace lockstep {

// The entry point of the Python package. Throws std::runtime_error if it is missing.
std::filesystem::path worker_script();

// A Python process that has imported torch and a model's code, and forks a session process for each run.
class ForkServer {
 public:
  struct Options {
    std::string interpreter;
    Variables env;
    // The file or module that holds the model.
    std::string source;

    bool operator==(const Options&) const = default;
  };

  // Throws std::runtime_error, naming the interpreter, if it cannot be started.
  explicit ForkServer(Options options);

  // What the server has imported, and so each of its sessions.
  const std::shared_ptr<Fingerprints>& dependencies() const { return dependencies_; }
  const Options& options() const { return options_; }
  // False once the process has exited or been killed.
  bool is_ready();

  // The session's first message says whether it was forked or runs in the server process itself.
  Channel begin_session(const std::string& model, const std::string& device);
  // Kills the session if it is still alive; if it was not forked, that kills the server. Returns the
  // session's exit code, or minus the signal that ended it.
  int end_session(bool is_fork);

 private:
  ForkServer(Options options, std::pair<Channel, FileDescriptor> ends);

  Options options_;
  std::shared_ptr<Fingerprints> dependencies_ = std::make_shared<Fingerprints>();
  Channel control_;
  std::optional<Process> process_;
};

// A rank's cache of fork servers. It keeps only a few, because each takes hundreds of megabytes.
class ForkServers {
 public:
  // Finds or starts the server for `python` with a patch's environment. A rank has one session at a time.
  std::shared_ptr<ForkServer> find(const PythonSpec& python, const Variables& patch_env);

 private:
  // The most recently used first.
  std::list<std::shared_ptr<ForkServer>> servers_;
};

}  // namespace lockstep
