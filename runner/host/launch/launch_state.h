#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/job.h"
#include "results/journal.h"

namespace lockstep {

// What one launch's journals add up to. It reads no clock and no file: times are seconds since the launch
// began, as seen by whoever read the event.
class LaunchState {
 public:
  explicit LaunchState(Job job);

  // Events of different journals may come in any order. A run's first end is the one that counts: for any
  // later one this returns false.
  bool apply(const Event& event, double now);

  const Job& job() const { return job_; }
  bool is_complete() const { return ended_count_ == job_.slots.size(); }
  size_t ended_count() const { return ended_count_; }
  bool is_closed() const { return closed_; }
  const std::map<int, event::Joined>& joined() const { return joined_; }
  const std::optional<event::Died>& first_death() const { return first_death_; }
  const std::optional<event::Failed>& failure() const { return failure_; }

  // Started and not ended, in the job's order.
  std::vector<const Slot*> in_flight() const;
  // Null if the rank is between runs.
  const Slot* in_flight_on(int rank) const;
  // A `timeout` for each run that is past its limit, which says where each of its ranks is.
  std::vector<event::Ended> hangs(double now) const;
  // Whether nothing has been running for too long, as when a rank is stopped between runs.
  bool is_stalled(double now) const;

 private:
  struct Flight {
    bool started = false;
    bool loaded = false;
    bool ended = false;
    double since = 0;
    std::map<int, ProgressMarker> overdue;
  };

  Flight* flight_of(const std::string& run);
  void take_off(const event::Started& started, double now);

  Job job_;
  // One for each slot.
  std::vector<Flight> flights_;
  std::map<std::string, size_t> indices_;
  size_t ended_count_ = 0;
  double last_event_ = 0;
  bool closed_ = false;
  std::map<int, event::Joined> joined_;
  std::optional<event::Died> first_death_;
  std::optional<event::Failed> failure_;
};

}  // namespace lockstep
