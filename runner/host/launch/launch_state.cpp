#include "launch/launch_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/format.h"

namespace lockstep {
namespace {

// Time for the ranks' watchdogs to say where they are.
constexpr double kGraceSeconds = 1;
// srun may wait for its nodes, and LibTorch may have to load from a cold network file system.
constexpr double kStartSeconds = 600;
// NFS may hide a journal's growth for a minute.
constexpr double kIdleSeconds = 120;

std::string position(const std::map<int, ProgressMarker>& overdue, int rank) {
  const auto found = overdue.find(rank);
  if (found == overdue.end()) return "silent (stopped, or its host is down)";
  const auto& [after, collective] = found->second;
  return fmt::format("in {} after {}", collective.empty() ? "no collective" : collective, after);
}

std::string positions(const Job& job, const Slot& slot, const std::map<int, ProgressMarker>& overdue) {
  std::map<std::string, std::vector<int>> ranks_at;
  std::vector<std::string> parts;
  for (int rank = slot.first_rank; slot.has(rank); ++rank) {
    const std::string at = position(overdue, rank);
    if (!ranks_at.contains(at)) parts.push_back(at);
    ranks_at[at].push_back(job.first_rank + rank);
  }
  for (std::string& part : parts) {
    const std::vector<int>& ranks = ranks_at[part];
    part = fmt::format("{} {} {}", rank_list(ranks), ranks.size() == 1 ? "was" : "were", part);
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

LaunchState::LaunchState(Job job) : job_(std::move(job)), flights_(job_.slots.size()) {
  for (size_t index = 0; index < job_.slots.size(); ++index) indices_[job_.slots[index].run] = index;
}

LaunchState::Flight* LaunchState::flight_of(const std::string& run) {
  const auto found = indices_.find(run);
  return found == indices_.end() ? nullptr : &flights_[found->second];
}

void LaunchState::take_off(const event::Started& started, double now) {
  Flight* flight = flight_of(started.run);
  if (flight == nullptr) return;
  if (started.rank) job_.slots[indices_.at(started.run)].first_rank = *started.rank;
  flight->started = true;
  flight->since = now;
}

bool LaunchState::apply(const Event& event, double now) {
  last_event_ = now;
  if (const auto* joined = std::get_if<event::Joined>(&event)) {
    joined_[joined->rank] = *joined;
  } else if (const auto* started = std::get_if<event::Started>(&event)) {
    take_off(*started, now);
  } else if (const auto* loaded = std::get_if<event::Loaded>(&event)) {
    if (Flight* flight = flight_of(loaded->run)) {
      flight->loaded = true;
      flight->since = now;
    }
  } else if (const auto* parted = std::get_if<event::Parted>(&event)) {
    if (flight_of(parted->run) != nullptr) job_.slots[indices_.at(parted->run)].ranks = 1;
  } else if (const auto* ended = std::get_if<event::Ended>(&event)) {
    Flight* flight = flight_of(ended->run);
    if (flight == nullptr || std::exchange(flight->ended, true)) return false;
    ++ended_count_;
  } else if (const auto* overdue = std::get_if<event::Overdue>(&event)) {
    if (Flight* flight = flight_of(overdue->run)) flight->overdue[overdue->rank] = overdue->where;
  } else if (const auto* died = std::get_if<event::Died>(&event)) {
    if (!first_death_ || died->microseconds < first_death_->microseconds) first_death_ = *died;
  } else if (const auto* failed = std::get_if<event::Failed>(&event)) {
    if (!failure_) failure_ = *failed;
  } else {
    closed_ = true;
  }
  return true;
}

std::vector<const Slot*> LaunchState::in_flight() const {
  std::vector<const Slot*> slots;
  for (size_t index = 0; index < flights_.size(); ++index) {
    if (flights_[index].started && !flights_[index].ended) slots.push_back(&job_.slots[index]);
  }
  return slots;
}

const Slot* LaunchState::in_flight_on(int rank) const {
  // A rank may begin its next run before the leader of its last has journalled the end.
  for (size_t index = flights_.size(); index-- > 0;) {
    if (!job_.slots[index].has(rank) || !flights_[index].started) continue;
    return flights_[index].ended ? nullptr : &job_.slots[index];
  }
  return nullptr;
}

std::vector<event::Ended> LaunchState::hangs(double now) const {
  std::vector<event::Ended> found;
  for (const Slot* slot : in_flight()) {
    const Flight& flight = flights_[indices_.at(slot->run)];
    const double limit = flight.loaded ? slot->forward_limit : slot->load_limit;
    if (now - flight.since < limit + kGraceSeconds) continue;
    const std::string reason =
        fmt::format("it was still {} after {:g} s: {}", flight.loaded ? "running" : "loading", limit,
                    positions(job_, *slot, flight.overdue));
    found.push_back({slot->run, Outcome::ended(Outcome::End::timeout, reason)});
    found.back().outcome.seconds = now - flight.since;
  }
  return found;
}

bool LaunchState::is_stalled(double now) const {
  const bool is_up = std::cmp_equal(joined_.size(), job_.ranks);
  return now - last_event_ > (is_up ? kIdleSeconds : kStartSeconds) && in_flight().empty();
}

}  // namespace lockstep
