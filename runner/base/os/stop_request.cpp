#include "os/stop_request.h"

#include <array>
#include <csignal>
#include <thread>
#include <utility>

#include "core/format.h"

namespace lockstep {
namespace {

volatile std::sig_atomic_t received_signal = 0;

extern "C" void note_signal(int signal) { received_signal = signal; }

}  // namespace

StopRequest::StopRequest(std::optional<double> time_limit) : time_limit_(time_limit) {
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) std::signal(signal, note_signal);
  // Under nohup, SIGHUP stays ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, note_signal);
}

std::string StopRequest::reason() const {
  if (received_signal != 0) return "the run was stopped by " + signal_name(received_signal);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time_;
  if (time_limit_ && elapsed.count() >= *time_limit_) {
    return "the run reached its time limit of " + duration_text(*time_limit_);
  }
  return "";
}

std::string StopRequest::await(std::chrono::milliseconds timeout) const {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (reason().empty() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return reason();
}

std::string signal_name(int signal) {
  // sigabbrev_np needs glibc 2.32, which many clusters lack.
  constexpr std::array<std::pair<int, const char*>, 14> kNames{{{SIGHUP, "SIGHUP"},
                                                                {SIGINT, "SIGINT"},
                                                                {SIGQUIT, "SIGQUIT"},
                                                                {SIGILL, "SIGILL"},
                                                                {SIGABRT, "SIGABRT"},
                                                                {SIGBUS, "SIGBUS"},
                                                                {SIGFPE, "SIGFPE"},
                                                                {SIGKILL, "SIGKILL"},
                                                                {SIGUSR1, "SIGUSR1"},
                                                                {SIGSEGV, "SIGSEGV"},
                                                                {SIGPIPE, "SIGPIPE"},
                                                                {SIGTERM, "SIGTERM"},
                                                                {SIGXCPU, "SIGXCPU"},
                                                                {SIGXFSZ, "SIGXFSZ"}}};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return "signal " + std::to_string(signal);
}

}  // namespace lockstep
