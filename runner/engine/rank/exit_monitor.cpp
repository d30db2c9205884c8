#include "rank/exit_monitor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <system_error>
#include <vector>

#include "comm/shared_memory.h"
#include "os/process.h"
#include "results/journal.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGHUP};

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : kStopSignals) sigaddset(&signals, signal);
  return signals;
}

struct Death {
  int status = 0;
  bool was_requested = false;
  int64_t microseconds = 0;
};

Death wait_for(pid_t child, const sigset_t& awaited) {
  Death death;
  while (waitpid(child, &death.status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&awaited, nullptr);
    if (signal <= 0 || signal == SIGCHLD) continue;
    death.was_requested = true;
    remove_openmp_mark(child);
    kill(child, SIGTERM);
    kill(child, SIGCONT);
  }
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  death.microseconds = std::chrono::duration_cast<std::chrono::microseconds>(now).count();

  const sigset_t stopping = stop_signals();
  if (!WIFSIGNALED(death.status) || sigismember(&stopping, WTERMSIG(death.status)) != 1) {
    death.was_requested = false;
  } else if (!death.was_requested) {
    // A batch system signals processes one at a time, so this one may be signalled next.
    const timespec delay{.tv_nsec = 300'000'000};
    death.was_requested = sigtimedwait(&stopping, nullptr, &delay) > 0;
  }
  return death;
}

// The child sends these through a pipe, one on each line. They are empty if it died before report_to().
struct ChildInfo {
  std::string rank;
  std::string journal;
  std::vector<std::string> segments;
};

ChildInfo read_child_info(const FileDescriptor& pipe) {
  std::string text(size_t{1} << 16U, '\0');
  text.resize(static_cast<size_t>(std::max<ssize_t>(0, read(pipe.get(), text.data(), text.size()))));
  std::istringstream lines(text);
  ChildInfo info;
  std::getline(lines, info.rank);
  std::getline(lines, info.journal);
  for (std::string line; std::getline(lines, line);) info.segments.push_back(line);
  return info;
}

[[noreturn]] void monitor_child(pid_t child, const sigset_t& awaited, const FileDescriptor& pipe) {
  prctl(PR_SET_NAME, "lockstep-watch");
  const auto [status, was_requested, microseconds] = wait_for(child, awaited);
  remove_openmp_mark(child);
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const int exit_code = signal != 0 ? 128 + signal : WEXITSTATUS(status);
  if (exit_code == 0) _exit(0);
  const ChildInfo info = read_child_info(pipe);
  for (const std::string& segment : info.segments) unlink(segment.c_str());
  if (!info.journal.empty() && exit_code != kJournalUnwritable && !was_requested) {
    try {
      append_event(info.journal,
                   event::Died{std::stoi(info.rank), host_name(), signal, exit_code, microseconds});
    } catch (const std::system_error&) {
      _exit(kJournalUnwritable);
    }
  }
  _exit(exit_code);
}

}  // namespace

ExitMonitor::ExitMonitor() {
  // SIGUSR1 is meant for the supervisor, but a launcher or Slurm may send it to every rank too.
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  set_parent_death_signal(getppid(), SIGTERM);

  sigset_t awaited = stop_signals();
  sigaddset(&awaited, SIGCHLD);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &awaited, &before);

  const pid_t parent = getpid();
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
  const FileDescriptor read_end(ends[0]);
  pipe_ = FileDescriptor(ends[1]);
  if (child > 0) monitor_child(child, awaited, read_end);

  set_parent_death_signal(parent, SIGKILL);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void ExitMonitor::report_to(const std::filesystem::path& journal, int rank) {
  const std::string message =
      fmt::format("{}\n{}\n{}", rank, journal.string(), fmt::join(mapped_segments(), "\n"));
  if (write(pipe_.get(), message.data(), message.size()) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot reach this rank's parent process");
  }
  pipe_ = {};
}

std::string report_failure(const std::filesystem::path& journal, const std::exception& error) {
  const std::string message = error.what();
  std::fputs((message + "\n").c_str(), stderr);
  event::Failed failure{message.substr(0, message.find('\n'))};
  if (const auto* input_error = dynamic_cast<const InputError*>(&error)) {
    const auto& [where, text] = input_error->diagnostics().front();
    failure = {where.file.empty() ? text : where.file + ": " + text, true, input_error->diagnostics()};
  }
  try {
    append_event(journal, failure);
  } catch (const std::system_error&) {
    std::_Exit(kJournalUnwritable);
  }
  return failure.reason;
}

void remove_openmp_mark(pid_t process) {
  unlink(fmt::format("/dev/shm/__KMP_REGISTERED_LIB_{}_{}", process, getuid()).c_str());
}

}  // namespace lockstep
