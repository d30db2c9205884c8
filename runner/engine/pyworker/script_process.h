#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "cases/python_spec.h"
#include "inputs/subject.h"
#include "os/process.h"
#include "pyworker/channel.h"

namespace lockstep {

// Reserves a TCP port for a script's rendezvous. The script can still listen on it.
class ReservedPort {
 public:
  // Throws std::system_error.
  ReservedPort();
  int number() const { return number_; }

 private:
  FileDescriptor socket_;
  int number_ = 0;
};

// One execution of a script's command on one rank. The destructor kills it and its children.
//
// The command may be a shell script or another launcher, which need not pass a descriptor on. So the Python
// process that first calls a module connects to a socket by its name.
class ScriptProcess {
 public:
  using Handler = std::function<void(const Message&, Channel&)>;

  // `request` is for python/lockstep/script/launch.py. `label` is as for a Session.
  ScriptProcess(const std::string& interpreter, const Variables& env, Json request,
                std::filesystem::path folder, std::string label);
  ~ScriptProcess();
  ScriptProcess(const ScriptProcess&) = delete;
  ScriptProcess& operator=(const ScriptProcess&) = delete;

  // Hands over the script's messages, and returns its last once it has ended or stopped. Like
  // Session::call(), it keeps meeting `peers`, and throws SubjectFailed.
  Json run(TapSink* peers, const Handler& handler);

 private:
  void accept_connection(std::chrono::milliseconds timeout);
  void serve(const Handler& handler);
  void log_output();
  Json uncaught_error() const;
  std::string last_output() const;
  SubjectFailed failure(std::optional<int> exit_code) const;
  SubjectFailed failure(const std::string& reason, bool died = false,
                        FailureCause cause = FailureCause::other) const;

  std::filesystem::path folder_;
  std::string label_;
  FileDescriptor listener_;
  // The script's output goes through this pipe to the rank's log, and its end into error messages.
  FileDescriptor output_;
  std::string tail_;
  std::optional<Process> process_;
  // The process that connected, or 0.
  pid_t connected_ = 0;
  std::optional<Channel> channel_;
  Json reply_;
};

}  // namespace lockstep
