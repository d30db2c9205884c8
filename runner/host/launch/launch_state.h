#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/job.h"
#include "results/journal.h"

namespace lockstep {

// The state of one launch, built from its events. It reads no clock and no file, so --resume and the tests
// can replay events into it. Times are seconds since the launch began, taken when the event was read.
class LaunchState {
 public:
  explicit LaunchState(Job job);

  // Events from different journals may arrive in any order. Only the first event::Ended of a run counts; for
  // a later one this returns false.
  bool apply(const Event& event, double now);

  const Job& job() const { return job_; }
  bool is_complete() const { return ended_count_ == job_.slots.size(); }
  size_t ended_count() const { return ended_count_; }
  bool is_closed() const { return closed_; }
  const std::map<int, event::Joined>& joined() const { return joined_; }
  const std::optional<event::Died>& first_death() const { return first_death_; }
  const std::optional<event::Failed>& failure() const { return failure_; }

  // The runs that have started and not ended, in the job's order.
  std::vector<const Slot*> in_flight() const;
  // Null if the rank is between runs.
  const Slot* in_flight_on(int rank) const;
  // Returns a `timeout` outcome for each run past its limit. Its reason gives the position of each rank.
  std::vector<event::Ended> hangs(double now) const;
  // True if no run has been in flight for too long, for example because a rank was stopped between runs.
  bool is_stalled(double now) const;
  // True if the job is complete, or a rank has failed, died, hung or stalled.
  bool should_end(double now) const;

 private:
  struct RunState {
    bool started = false;
    bool loaded = false;
    bool ended = false;
    double since = 0;
    std::map<int, event::Overdue> overdue;
  };

  RunState* state_of(const std::string& run);
  void start_run(const event::Started& started, double now);

  Job job_;
  // Indexed like Job::slots.
  std::vector<RunState> runs_;
  std::map<std::string, size_t> indices_;
  size_t ended_count_ = 0;
  double last_event_ = 0;
  bool closed_ = false;
  std::map<int, event::Joined> joined_;
  std::optional<event::Died> first_death_;
  std::optional<event::Failed> failure_;
};

}  // namespace lockstep
