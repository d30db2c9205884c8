#include "rank/watchdog.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/progress_marker.h"
#include "pyworker/hang_log.h"
#include "results/journal.h"

namespace lockstep {

using Clock = std::chrono::steady_clock;

Watchdog::Watchdog(std::filesystem::path journal, int rank)
    : journal_(std::move(journal)),
      rank_(rank),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::arm(const std::string& run, double seconds) {
  // The clock's nanoseconds overflow after 292 years.
  const std::chrono::duration<double> limit(std::min(seconds, 1e9));
  const std::scoped_lock lock(mutex_);
  run_ = run;
  deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(limit);
  changed_.notify_one();
}

void Watchdog::disarm() {
  const std::scoped_lock lock(mutex_);
  deadline_.reset();
}

void Watchdog::watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const std::optional<Clock::time_point> deadline = deadline_;
    // A wait without a limit would need a newer libstdc++ than RHEL 9 has.
    const Clock::time_point limit = deadline.value_or(Clock::now() + std::chrono::hours(1));
    const bool has_changed = changed_.wait_until(lock, stop, limit, [&] { return deadline_ != deadline; });
    if (has_changed || !deadline || stop.stop_requested()) continue;
    deadline_.reset();
    const std::string run = run_;
    lock.unlock();
    report(run);
    lock.lock();
  }
}

void Watchdog::report(const std::string& run) const {
  try {
    event::Overdue overdue{rank_, run, progress_marker(), read_hang_log()};
    if (!overdue.worker.is_null()) {
      overdue.is_asking = true;
      append_event(journal_, overdue);
      overdue = {rank_, run, overdue.where, ask_for_position()};
    }
    append_event(journal_, overdue);
  } catch (const std::system_error&) {
    // The supervisor has its own deadline, and will report this rank as silent.
    return;
  }
}

}  // namespace lockstep
