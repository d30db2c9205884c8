#include "launch/launch_state.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "results/hang.h"

namespace lockstep {
namespace {

// Time for the ranks' watchdogs to report their positions.
constexpr double kGraceSeconds = 1;
// srun may wait for its nodes, and LibTorch may have to load from a cold network file system.
constexpr double kStartSeconds = 600;
// NFS may hide a journal's growth for a minute.
constexpr double kIdleSeconds = 120;

std::string position(const std::map<int, event::Overdue>& overdue, int rank) {
  const auto found = overdue.find(rank);
  if (found == overdue.end()) return "silent (stopped, or its host is down)";
  const auto& [after, collective] = found->second.where;
  return fmt::format("in {} after {}", collective.empty() ? "no collective" : collective, after);
}

std::string positions(const Job& job, const Slot& slot, const std::map<int, event::Overdue>& overdue) {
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

Json hang_of(const Slot& slot, const std::map<int, event::Overdue>& overdue) {
  std::vector<RankLog> logs(slot.ranks);
  for (const auto& [rank, report] : overdue) {
    if (slot.has(rank)) logs[rank - slot.first_rank] = {report.where.after, report.worker};
  }
  return describe_hang(logs);
}

// A Python model's ranks keep the numbers that its code sees.
std::string hang_text(const Json& hang, int first_rank) {
  std::string text = positions_text(hang);
  if (const std::string partings = partings_text(hang); !partings.empty()) text += "; " + partings;
  return first_rank == 0 ? text : fmt::format("{}; rank 0 is rank {} in the logs", text, first_rank);
}

}  // namespace

LaunchState::LaunchState(Job job) : job_(std::move(job)), runs_(job_.slots.size()) {
  for (size_t index = 0; index < job_.slots.size(); ++index) indices_[job_.slots[index].run] = index;
}

LaunchState::RunState* LaunchState::state_of(const std::string& run) {
  const auto found = indices_.find(run);
  return found == indices_.end() ? nullptr : &runs_[found->second];
}

void LaunchState::start_run(const event::Started& started, double now) {
  RunState* state = state_of(started.run);
  if (state == nullptr) return;
  if (started.rank) job_.slots[indices_.at(started.run)].first_rank = *started.rank;
  state->started = true;
  state->loaded = false;
  state->since = now;
}

bool LaunchState::apply(const Event& event, double now) {
  last_event_ = now;
  if (const auto* joined = std::get_if<event::Joined>(&event)) {
    joined_[joined->rank] = *joined;
  } else if (const auto* started = std::get_if<event::Started>(&event)) {
    start_run(*started, now);
  } else if (const auto* loaded = std::get_if<event::Loaded>(&event)) {
    if (RunState* state = state_of(loaded->run)) {
      state->loaded = true;
      state->since = now;
    }
  } else if (const auto* parted = std::get_if<event::Parted>(&event)) {
    if (state_of(parted->run) != nullptr) job_.slots[indices_.at(parted->run)].ranks = 1;
  } else if (const auto* ended = std::get_if<event::Ended>(&event)) {
    RunState* state = state_of(ended->run);
    if (state == nullptr || std::exchange(state->ended, true)) return false;
    ++ended_count_;
  } else if (const auto* overdue = std::get_if<event::Overdue>(&event)) {
    if (RunState* state = state_of(overdue->run)) state->overdue[overdue->rank] = *overdue;
  } else if (const auto* died = std::get_if<event::Died>(&event)) {
    if (!first_death_ || died->microseconds < first_death_->microseconds) first_death_ = *died;
  } else if (const auto* failed = std::get_if<event::Failed>(&event)) {
    if (!failure_) failure_ = *failed;
  } else if (std::holds_alternative<event::Closed>(event)) {
    closed_ = true;
  }
  return true;
}

std::vector<const Slot*> LaunchState::in_flight() const {
  std::vector<const Slot*> slots;
  for (size_t index = 0; index < runs_.size(); ++index) {
    if (runs_[index].started && !runs_[index].ended) slots.push_back(&job_.slots[index]);
  }
  return slots;
}

const Slot* LaunchState::in_flight_on(int rank) const {
  // Searches backwards, because a rank may start its next run before the end of its last one is recorded.
  for (size_t index = runs_.size(); index-- > 0;) {
    if (!job_.slots[index].has(rank) || !runs_[index].started) continue;
    return runs_[index].ended ? nullptr : &job_.slots[index];
  }
  return nullptr;
}

std::vector<event::Ended> LaunchState::hangs(double now) const {
  std::vector<event::Ended> found;
  for (const Slot* slot : in_flight()) {
    const RunState& state = runs_[indices_.at(slot->run)];
    const double limit = state.loaded ? slot->forward_limit : slot->load_limit;
    const bool is_asking =
        std::ranges::any_of(state.overdue, [](const auto& each) { return each.second.is_asking; });
    if (now - state.since < limit + kGraceSeconds + (is_asking ? kAnswerSeconds : 0)) continue;
    Json hang = hang_of(*slot, state.overdue);
    const std::string reason =
        fmt::format("it was still {} after {:g} s: {}", state.loaded ? "running" : "loading", limit,
                    hang.is_null() ? positions(job_, *slot, state.overdue)
                                   : hang_text(hang, job_.first_rank + slot->first_rank));
    found.push_back({slot->run, Outcome::ended(Outcome::End::timeout, reason)});
    found.back().outcome.hang = std::move(hang);
    found.back().outcome.seconds = now - state.since;
  }
  return found;
}

bool LaunchState::is_stalled(double now) const {
  const bool all_joined = std::cmp_equal(joined_.size(), job_.ranks);
  return now - last_event_ > (all_joined ? kIdleSeconds : kStartSeconds) && in_flight().empty();
}

bool LaunchState::should_end(double now) const {
  return is_complete() || failure_ || first_death_ || is_stalled(now) || !hangs(now).empty();
}

}  // namespace lockstep
