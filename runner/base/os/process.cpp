#include "os/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string_view>
#include <system_error>
#include <thread>

#include "os/file_io.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void cannot_start(const Command& command, int cause) {
  throw std::system_error(cause, std::generic_category(), "cannot start " + command.words.front());
}

// Returns only on failure, with errno.
int execute(const Command& command) {
  for (const auto& [name, value] : command.variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = command.words;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  return errno;
}

constexpr std::string_view kOpenMpMark = "/dev/shm/__KMP_REGISTERED_LIB_";

// 0 if the process is gone.
pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  pid_t parent = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) std::istringstream(line.substr(5)) >> parent;
  }
  return parent;
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void exec_command(const Command& command) { cannot_start(command, execute(command)); }

void set_parent_death_signal(pid_t parent, int signal) {
  std::signal(signal, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, signal);
  if (getppid() != parent) _exit(EXIT_FAILURE);
}

void remove_openmp_mark(pid_t process) {
  unlink(fmt::format("{}{}_{}", kOpenMpMark, process, getuid()).c_str());
}

void remove_openmp_marks_of_descendants() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm", ignored)) {
    const std::string file = entry.path();
    if (!file.starts_with(kOpenMpMark)) continue;
    pid_t process = 0;
    std::istringstream(file.substr(kOpenMpMark.size())) >> process;
    pid_t ancestor = parent_of(process);
    while (ancestor != 0 && ancestor != getpid()) ancestor = parent_of(ancestor);
    if (ancestor != 0) remove_openmp_mark(process);
  }
}

Process::Process(const Command& command, const std::filesystem::path& log, int kept_descriptor) {
  const FileDescriptor input = open_file("/dev/null", O_RDONLY);
  const FileDescriptor output =
      log.empty() ? FileDescriptor() : open_file(log, O_WRONLY | O_CREAT | O_APPEND);
  // The child reports a failed exec through this pipe. A successful exec closes it.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot_start(command, errno);
  const FileDescriptor read_end(ends[0]);
  FileDescriptor write_end(ends[1]);

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) cannot_start(command, errno);
  if (pid_ == 0) {
    setpgid(0, 0);
    set_parent_death_signal(parent, SIGTERM);
    dup2(input.get(), STDIN_FILENO);
    if (!log.empty()) {
      dup2(output.get(), STDOUT_FILENO);
      dup2(output.get(), STDERR_FILENO);
    }
    if (kept_descriptor >= 0) fcntl(kept_descriptor, F_SETFD, 0);
    const int cause = execute(command);
    [[maybe_unused]] const ssize_t ignored = write(write_end.get(), &cause, sizeof cause);
    _exit(EXIT_FAILURE);
  }

  write_end = {};
  int cause = 0;
  if (read(read_end.get(), &cause, sizeof cause) > 0) {
    waitpid(pid_, nullptr, 0);
    cannot_start(command, cause);
  }
}

std::optional<int> Process::exit_code(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!exit_code_) {
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, WNOHANG);
    if (ended == pid_) {
      remove_openmp_mark(pid_);
      exit_code_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    } else if (ended < 0) {
      // This process inherited an ignored SIGCHLD, so the status is lost.
      exit_code_ = 0;
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(10ms);
    }
  }
  return exit_code_;
}

void Process::end() {
  while (!try_to_end()) exit_code(10ms);
}

void Process::kill_group() {
  kill(-pid_, SIGKILL);
  end();
}

bool Process::try_to_end() {
  if (exit_code()) return true;
  const auto now = std::chrono::steady_clock::now();
  // Send SIGTERM only once: on a second signal, mpirun exits without cleaning up.
  if (!sigterm_time_) {
    sigterm_time_ = now;
    kill(pid_, SIGTERM);
    kill(pid_, SIGCONT);
  }
  if (now - *sigterm_time_ > 10s) kill(-pid_, SIGKILL);
  return now - *sigterm_time_ > 20s;
}

}  // namespace lockstep
