#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

using Environment = std::map<std::string, std::string>;

Environment current_environment();

struct Command {
  // The first is a path, or a name to look for on PATH.
  std::vector<std::string> words;
  // Set on top of this process's environment.
  Environment variables;
};

// Becomes `command`. Throws std::system_error if it cannot be started.
[[noreturn]] void become(const Command& command);

// Has the kernel send `signal` to this process when `parent`, which it was forked from, dies.
void die_with(pid_t parent, int signal);

// A child that never outlives this object, nor this process, however that dies.
class Process {
 public:
  // Its output is added to `log`, or to ours if that is empty, and it inherits `kept_descriptor`. It has a
  // process group of its own, so that Ctrl-C reaches only us. Throws std::system_error if it cannot be
  // started.
  Process(const Command& command, const std::filesystem::path& log, int kept_descriptor = -1);
  ~Process() { end(); }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // As a shell gives it, with 128 added to a signal. Nothing if it is still running after `patience`.
  std::optional<int> exit_code(std::chrono::milliseconds patience = {});
  // Asks it to end, which lets a launcher clean up after its ranks, and kills it if it does not.
  void end();
  // The same a step at a time, without waiting for an answer. True once there is no more to do.
  bool try_to_end();

 private:
  pid_t pid_ = 0;
  std::optional<int> exit_code_;
  std::optional<std::chrono::steady_clock::time_point> asked_to_end_;
};

}  // namespace lockstep
