#include "rank/exit_monitor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "comm/shared_memory.h"
#include "os/log_limit.h"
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

// The child sends these through a pipe, one on each line.
struct ChildInfo {
  std::string rank;
  std::string journal;
  std::string log;
  std::vector<std::string> segments;
};

struct Pipe {
  FileDescriptor read_end;
  FileDescriptor write_end;
};

// Only the read end is non-blocking.
Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot start a rank");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

// Returns all that a pipe holds now.
std::string read_pipe(const FileDescriptor& pipe) {
  int size = 0;
  ioctl(pipe.get(), FIONREAD, &size);
  std::string text(static_cast<size_t>(size), '\0');
  text.resize(static_cast<size_t>(std::max<ssize_t>(0, read(pipe.get(), text.data(), text.size()))));
  return text;
}

// The monitor process. It has adopted the child's orphans, so it learns of their deaths too.
class Monitor {
 public:
  Monitor(pid_t child, ChildInfo info, Pipe info_pipe, Pipe output_pipe)
      : child_(child),
        info_(std::move(info)),
        info_pipe_(std::move(info_pipe)),
        output_pipe_(std::move(output_pipe)) {}

  [[noreturn]] void run(const sigset_t& awaited) {
    prctl(PR_SET_NAME, "lockstep-watch");
    std::signal(SIGXFSZ, SIG_IGN);
    const int status = wait_for_child(awaited);
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    const int64_t microseconds = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
    // The launcher may kill this process at any moment, so it does not wait for the orphans to die first.
    remove_openmp_marks_of_descendants();
    read_info();
    copy_output();
    // Closing the log makes its end visible to other NFS clients before the death is.
    log_ = {};

    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    int exit_code = signal != 0 ? 128 + signal : WEXITSTATUS(status);
    if (exit_code == 0) _exit(0);
    for (const std::string& segment : info_.segments) unlink(segment.c_str());
    if (!info_.journal.empty() && exit_code != kJournalUnwritable && !was_requested(signal) &&
        !record(event::Died{std::stoi(info_.rank), host_name(), signal, exit_code, microseconds})) {
      exit_code = kJournalUnwritable;
    }
    // An orphan that is still alive may yet load OpenMP.
    for (int wait = 0; wait < 100 && reap(); ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    _exit(exit_code);
  }

 private:
  int wait_for_child(const sigset_t& awaited) {
    const FileDescriptor signals(signalfd(-1, &awaited, SFD_NONBLOCK));
    std::array<pollfd, 2> sources{{{signals.get(), POLLIN, 0}, {output_pipe_.read_end.get(), POLLIN, 0}}};
    for (reap(); !status_; reap()) {
      poll(sources.data(), sources.size(), -1);
      signalfd_siginfo received{};
      if (read(signals.get(), &received, sizeof received) > 0 && received.ssi_signo != SIGCHLD) {
        is_stopping_ = true;
        remove_openmp_marks_of_descendants();
        kill(child_, SIGTERM);
        kill(child_, SIGCONT);
      }
      copy_output();
    }
    return *status_;
  }

  // Collects the child and its orphans, if they have died. Returns true if any is still alive.
  bool reap() {
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      remove_openmp_mark(ended);
      if (ended == child_) status_ = status;
    }
    return ended == 0;
  }

  // True if the child died of `signal` because the launch is being stopped.
  bool was_requested(int signal) const {
    const sigset_t stopping = stop_signals();
    if (signal == 0 || sigismember(&stopping, signal) != 1) return false;
    // A batch system signals processes one at a time, so this one may be signalled next.
    const timespec delay{.tv_nsec = 300'000'000};
    return is_stopping_ || sigtimedwait(&stopping, nullptr, &delay) > 0;
  }

  void read_info() {
    std::istringstream lines(read_pipe(info_pipe_.read_end));
    if (lines.view().empty()) return;
    for (std::string* field : {&info_.rank, &info_.journal, &info_.log}) std::getline(lines, *field);
    for (std::string line; std::getline(lines, line);) info_.segments.push_back(line);
  }

  void copy_output() {
    const std::string text = read_pipe(output_pipe_.read_end);
    if (text.empty()) return;
    // The child has named its log before it prints anything.
    if (info_.log.empty()) read_info();
    try {
      if (log_.get() < 0) log_ = open_file(info_.log, O_WRONLY | O_CREAT | O_APPEND);
      if (write(log_.get(), text.data(), text.size()) > 0) limit_log(info_.log);
    } catch (const std::system_error&) {
      // The rank reports a full disk itself, when it writes its results.
      return;
    }
  }

  bool record(const event::Died& death) const {
    if (info_.journal == ExitMonitor::kStandardOutput) {
      std::fputs(("\n" + encode_event(death)).c_str(), stdout);
      return std::fflush(stdout) == 0;
    }
    try {
      append_event(info_.journal, death);
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  pid_t child_;
  ChildInfo info_;
  // The write ends stay open here too, so that poll() never reports a closed pipe.
  Pipe info_pipe_;
  Pipe output_pipe_;
  FileDescriptor log_;
  std::optional<int> status_;
  bool is_stopping_ = false;
};

}  // namespace

ExitMonitor::ExitMonitor(const std::filesystem::path& journal, int rank) {
  // SIGUSR1 is meant for the supervisor, but a launcher or Slurm may send it to every rank too.
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  set_parent_death_signal(getppid(), SIGTERM);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  sigset_t awaited = stop_signals();
  sigaddset(&awaited, SIGCHLD);
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &awaited, &before);

  const pid_t parent = getpid();
  Pipe info = make_pipe();
  Pipe output = make_pipe();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
  if (child > 0) {
    Monitor(child, {std::to_string(rank), journal}, std::move(info), std::move(output)).run(awaited);
  } else {
    info_pipe_ = std::move(info.write_end);
    output_pipe_ = std::move(output.write_end);
    set_parent_death_signal(parent, SIGKILL);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
}

void ExitMonitor::report_to(const std::filesystem::path& journal, int rank,
                            const std::filesystem::path& log) {
  // The monitor cannot report that the log is unwritable.
  if (!log.empty()) append_to_file(log, "");
  const std::string message =
      fmt::format("{}\n{}\n{}\n{}", rank, journal.string(), log.string(), fmt::join(mapped_segments(), "\n"));
  if (write(info_pipe_.get(), message.data(), message.size()) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot reach this rank's parent process");
  }
  if (log.empty()) return;
  dup2(output_pipe_.get(), STDOUT_FILENO);
  dup2(output_pipe_.get(), STDERR_FILENO);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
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

}  // namespace lockstep
