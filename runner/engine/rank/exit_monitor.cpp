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
#include <climits>
#include <csignal>
#include <sstream>
#include <system_error>
#include <vector>

#include "comm/shared_memory.h"
#include "os/process.h"
#include "results/journal.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

constexpr std::array kEndingSignals{SIGTERM, SIGINT, SIGHUP};

sigset_t ending_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : kEndingSignals) sigaddset(&signals, signal);
  return signals;
}

struct Death {
  int status = 0;
  bool was_asked_for = false;
  int64_t microseconds = 0;
};

Death wait_for(pid_t child, const sigset_t& awaited) {
  Death death;
  while (waitpid(child, &death.status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&awaited, nullptr);
    if (signal <= 0 || signal == SIGCHLD) continue;
    death.was_asked_for = true;
    remove_openmp_mark(child);
    kill(child, SIGTERM);
    kill(child, SIGCONT);
  }
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  death.microseconds = std::chrono::duration_cast<std::chrono::microseconds>(now).count();

  const sigset_t ending = ending_signals();
  if (!WIFSIGNALED(death.status) || sigismember(&ending, WTERMSIG(death.status)) != 1) {
    death.was_asked_for = false;
  } else if (!death.was_asked_for) {
    // A batch system signals one process after another, and our turn may be next.
    const timespec moment{.tv_nsec = 300'000'000};
    death.was_asked_for = sigtimedwait(&ending, nullptr, &moment) > 0;
  }
  return death;
}

// The child tells these through a pipe, one to a line. They are empty if it did not get that far.
struct Belongings {
  std::string rank;
  std::string journal;
  std::vector<std::string> segments;
};

Belongings read_belongings(const FileDescriptor& pipe) {
  std::string text(size_t{1} << 16U, '\0');
  text.resize(static_cast<size_t>(std::max<ssize_t>(0, read(pipe.get(), text.data(), text.size()))));
  std::istringstream lines(text);
  Belongings belongings;
  std::getline(lines, belongings.rank);
  std::getline(lines, belongings.journal);
  for (std::string line; std::getline(lines, line);) belongings.segments.push_back(line);
  return belongings;
}

[[noreturn]] void tend(pid_t child, const sigset_t& awaited, const FileDescriptor& pipe) {
  prctl(PR_SET_NAME, "lockstep-watch");
  const auto [status, was_asked_for, microseconds] = wait_for(child, awaited);
  remove_openmp_mark(child);
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const int exit_code = signal != 0 ? 128 + signal : WEXITSTATUS(status);
  if (exit_code == 0) _exit(0);
  const Belongings belongings = read_belongings(pipe);
  for (const std::string& segment : belongings.segments) unlink(segment.c_str());
  if (!belongings.journal.empty() && exit_code != kJournalUnwritable && !was_asked_for) {
    try {
      append_event(belongings.journal,
                   event::Died{std::stoi(belongings.rank), host_name(), signal, exit_code, microseconds});
    } catch (const std::system_error&) {
      _exit(kJournalUnwritable);
    }
  }
  _exit(exit_code);
}

}  // namespace

ExitMonitor::ExitMonitor() {
  // The supervisor answers this signal, which a launcher or Slurm may pass to every rank as well.
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  die_with(getppid(), SIGTERM);

  sigset_t awaited = ending_signals();
  sigaddset(&awaited, SIGCHLD);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &awaited, &before);

  const pid_t parent = getpid();
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
  const FileDescriptor listening(ends[0]);
  pipe_ = FileDescriptor(ends[1]);
  if (child > 0) tend(child, awaited, listening);

  die_with(parent, SIGKILL);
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

void remove_openmp_mark(pid_t process) {
  unlink(fmt::format("/dev/shm/__KMP_REGISTERED_LIB_{}_{}", process, getuid()).c_str());
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep
