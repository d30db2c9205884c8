#pragma once

// Starts and stops child processes.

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
// Empty if the variable is not set.
std::string environment_variable(const char* name);
std::string host_name();

struct Command {
  // The program and its arguments. The program is a path, or a name to search for on PATH.
  std::vector<std::string> words;
  // Added to this process's environment.
  Environment variables;
};

// Replaces this process with `command`. Throws std::system_error if it cannot be started.
[[noreturn]] void exec_command(const Command& command);

// Makes the kernel send `signal` to this process when its parent dies. Exits if `parent` is already gone.
void set_parent_death_signal(pid_t parent, int signal);

// LLVM's and Intel's OpenMP create a file in /dev/shm for each process, to detect a second copy of the
// library. The file is left behind if the process is killed.
void remove_openmp_mark(pid_t process);
// Does that for every descendant of this process, including dead ones that have not been waited for.
void remove_openmp_marks_of_descendants();

// A child process. It is terminated when this object is destroyed, or when this process dies in any way.
class Process {
 public:
  // Starts `command`, and appends its output to `log`. If `log` is empty, the child inherits stdout and
  // stderr. It also inherits `kept_descriptor`. It gets its own process group, so Ctrl-C reaches only this
  // process. Throws std::system_error if it cannot be started.
  Process(const Command& command, const std::filesystem::path& log, int kept_descriptor = -1);
  ~Process() { end(); }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Waits up to `timeout`. Returns the exit code (128 + N for signal N), or nullopt if the child is still
  // running.
  std::optional<int> exit_code(std::chrono::milliseconds timeout = {});
  // Sends SIGTERM, so that a launcher can clean up its ranks, and waits. Sends SIGKILL after 10 seconds.
  void end();
  // A non-blocking end(). Call it until it returns true: the child has exited, or has also survived SIGKILL.
  bool try_to_end();
  // Kills the child and the rest of its process group, and waits.
  void kill_group();

 private:
  pid_t pid_ = 0;
  std::optional<int> exit_code_;
  std::optional<std::chrono::steady_clock::time_point> sigterm_time_;
};

}  // namespace lockstep
