#include "pyworker/hang_log.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <mutex>
#include <sstream>
#include <thread>

#include "core/untrusted_json.h"
#include "os/file_io.h"
#include "results/hang.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

std::mutex log_mutex;
bool is_enabled = false;
FileDescriptor log_file;
int log_ranks = 0;

// A command's launcher need not pass a descriptor on, so the worker opens the file by this name.
std::string log_path() { return fmt::format("/proc/{}/fd/{}", getpid(), log_file.get()); }

}  // namespace

void reset_hang_log() {
  const std::scoped_lock lock(log_mutex);
  is_enabled = true;
  log_file = {};
}

Json begin_hang_log(int ranks) {
  const std::scoped_lock lock(log_mutex);
  if (!is_enabled) return {};
  log_file = FileDescriptor(memfd_create("lockstep-hang-log", MFD_CLOEXEC));
  log_ranks = ranks;
  if (flock(log_file.get(), LOCK_EX) != 0) return {};
  return {{"file", log_path()}, {"ranks", ranks}};
}

Json read_hang_log() {
  const std::scoped_lock lock(log_mutex);
  if (log_file.get() < 0 || access(log_path().c_str(), R_OK) != 0) return {};
  Json log{{"ranks", log_ranks}, {"calls", Json::array()}, {"has_dropped_calls", false}, {"position", {}}};
  std::vector<Json> positions;
  int started = 0;
  int alive = 0;
  std::istringstream lines(read_file(log_path()));
  for (std::string line; std::getline(lines, line);) {
    Json entry = parse_shallow(line);
    if (!entry.is_object()) continue;
    if (entry.contains("call")) log["calls"].push_back(std::move(entry["call"]));
    if (entry["position"].is_object()) positions.push_back(std::move(entry["position"]));
    if (entry.contains("has_dropped_calls")) log["has_dropped_calls"] = true;
    if (!entry["process"].is_number_unsigned()) continue;
    ++started;
    if (kill(entry["process"].get<pid_t>(), 0) == 0) ++alive;
  }
  // Several processes of a command may import torch. Only one that calls collectives speaks for the others.
  for (Json& position : positions) {
    if (position["has_calls"] == true || (alive == 1 && log["calls"].empty())) log["position"] = position;
  }
  log["has_started"] = started > 0;
  log["has_ended"] = started > 0 && alive == 0;
  log["may_answer"] = log["position"].is_null() && std::ssize(positions) < alive;
  return log;
}

Json ask_for_position() {
  {
    const std::scoped_lock lock(log_mutex);
    flock(log_file.get(), LOCK_UN);
  }
  const auto deadline = Clock::now() + std::chrono::duration<double>(kAnswerSeconds);
  for (;; std::this_thread::sleep_for(50ms)) {
    Json log = read_hang_log();
    if (log.is_null() || log["may_answer"] != true || Clock::now() > deadline) return log;
  }
}

}  // namespace lockstep
