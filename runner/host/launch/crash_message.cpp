#include "launch/crash_message.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <sstream>

#include "os/file_io.h"
#include "os/stop_request.h"

namespace lockstep {
namespace {

constexpr uint64_t kTailBytes = 32768;
constexpr size_t kTailLines = 5;
constexpr size_t kLineLength = 200;

// Rules, the frames of Open MPI's backtrace ("[host:pid] [ 3] lib.so(…)") and srun's words on ending a step
// would crowd out the cause.
bool says_something(const std::string& line) {
  const bool is_frame = line.starts_with('[') && line.find("] [") != std::string::npos;
  const bool ends_step = line.starts_with("srun: ") && line.find(" Terminat") != std::string::npos;
  return !is_frame && !ends_step && line.find_first_not_of("-= \t\r") != std::string::npos;
}

}  // namespace

std::string describe_death(const LaunchState& state) {
  const std::optional<event::Died>& death = state.first_death();
  if (!death) return "";
  const std::string who = fmt::format("rank {} on {}", state.job().first_rank + death->rank, death->host);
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

std::string log_excerpt(const RunPaths& paths, const std::filesystem::path& log, uint64_t from) {
  std::error_code missing;
  const uint64_t size = std::filesystem::file_size(log, missing);
  if (missing) return "";
  std::istringstream tail(read_file(log, std::max(from, size - std::min(size, kTailBytes))));
  std::deque<std::string> lines;
  for (std::string line; std::getline(tail, line);) {
    if (line.starts_with(kLogHeading)) lines.clear();
    if (says_something(line)) lines.push_back(line.substr(0, kLineLength));
    if (lines.size() > kTailLines) lines.pop_front();
  }
  if (lines.empty()) return "";
  return fmt::format("; {} ends: {}", log.lexically_relative(paths.root).string(), fmt::join(lines, " | "));
}

}  // namespace lockstep
