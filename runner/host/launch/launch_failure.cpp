#include "launch/launch_failure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <sstream>

#include "os/file_io.h"
#include "os/stop_request.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

constexpr uint64_t kTailBytes = 32768;
constexpr size_t kTailLines = 5;
constexpr size_t kLineLength = 200;

// False for separator lines, Open MPI's backtrace frames ("[host:pid] [ 3] lib.so(…)") and srun's termination
// notices, which would push the cause out of the excerpt.
bool is_informative(const std::string& line) {
  const bool is_frame = line.starts_with('[') && line.find("] [") != std::string::npos;
  const bool ends_step = line.starts_with("srun: ") && line.find(" Terminat") != std::string::npos;
  return !is_frame && !ends_step && line.find_first_not_of("-= \t\r") != std::string::npos;
}

// Returns "; logs/rank-1.log ends: ..." with the last few lines of `log`, or "" if there are none. It skips
// what comes before byte `from` or before the last kLogHeading.
std::string log_excerpt(const RunPaths& paths, const std::filesystem::path& log, uint64_t from = 0) {
  std::error_code missing;
  const uint64_t size = std::filesystem::file_size(log, missing);
  if (missing) return "";
  std::istringstream tail(read_file(log, std::max(from, size - std::min(size, kTailBytes))));
  std::deque<std::string> lines;
  for (std::string line; std::getline(tail, line);) {
    if (line.starts_with(kLogHeading)) lines.clear();
    if (is_informative(line)) lines.push_back(line.substr(0, kLineLength));
    if (lines.size() > kTailLines) lines.pop_front();
  }
  if (lines.empty()) return "";
  return fmt::format("; {} ends: {}", log.lexically_relative(paths.root).string(), fmt::join(lines, " | "));
}

// For a launcher that exited with no death in the journals, for example because a whole host was lost.
LaunchFailure failure_from_exit(const Launch& launch, const RunPaths& paths, bool retries_suspects) {
  if (launch.exit_code() == kJournalUnwritable) {
    return {.cause = fmt::format("the ranks cannot write to {}; is the disk full?", paths.journal().string()),
            .is_fatal = true};
  }
  LaunchFailure failure{launch.describe_exit() + log_excerpt(paths, launch.log(), launch.log_start())};
  const std::vector<const Slot*> in_flight = launch.state().in_flight();
  // The launcher itself may have been killed, so a run is blamed only if it ran alone and was a suspect.
  if (in_flight.size() == 1 && retries_suspects) {
    failure.failed_runs.push_back(
        {in_flight.front()->run, Outcome::ended(Outcome::End::crashed, failure.cause)});
    return failure;
  }
  for (const Slot* slot : in_flight) failure.suspects.push_back(slot->run);
  return failure;
}

}  // namespace

std::string describe_death(const LaunchState& state) {
  const std::optional<event::Died>& death = state.first_death();
  if (!death) return "";
  const std::string who = fmt::format("rank {} on {}", state.job().first_rank + death->rank, death->host);
  if (death->signal == 0 && death->exit_code == kDeviceUnusable)
    return who + " could no longer use its device after an error";
  if (death->signal == 0) return fmt::format("{} exited with status {}", who, death->exit_code);
  return fmt::format("{} was killed by signal {} ({})", who, death->signal, signal_name(death->signal));
}

std::optional<event::Ended> crash_in(const LaunchState& state, const RunPaths& paths) {
  const std::optional<event::Died>& death = state.first_death();
  if (!death) return std::nullopt;
  const Slot* slot = state.in_flight_on(death->rank);
  if (slot == nullptr) return std::nullopt;
  const std::string reason =
      describe_death(state) + log_excerpt(paths, paths.rank_log(state.job().first_rank + death->rank));
  return event::Ended{slot->run, Outcome::ended(Outcome::End::crashed, reason)};
}

LaunchFailure find_launch_failure(const Launch& launch, const RunPaths& paths, bool retries_suspects) {
  const LaunchState& state = launch.state();
  if (const auto& failure = state.failure()) return {failure->reason};
  if (const auto crash = crash_in(state, paths)) return {describe_death(state), {*crash}};
  if (const auto& death = state.first_death()) {
    if (state.joined().contains(death->rank)) return {describe_death(state)};
    return {describe_death(state) + " while starting" +
            (death->signal == SIGXFSZ ? ", because a file exceeded `ulimit -f`" : "") +
            log_excerpt(paths, launch.log(), launch.log_start())};
  }
  if (launch.exit_code()) return failure_from_exit(launch, paths, retries_suspects);
  const std::vector<event::Ended> hangs = state.hangs(launch.now());
  return {hangs.empty() ? "the ranks stopped responding" : "a run hung", hangs};
}

}  // namespace lockstep
