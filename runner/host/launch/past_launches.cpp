#include "launch/past_launches.h"

#include "launch/launch_failure.h"
#include "launch/launch_state.h"

namespace lockstep {

LaunchHistory read_past_launches(const Plan& plan, const RunPaths& paths) {
  LaunchHistory history(plan);
  const auto record = [&](const event::Ended& ended) {
    const auto index = history.outcomes.index_of(ended.run);
    if (!index) return;
    // A jitter run that was not needed says why, and has no file.
    const bool is_lost = ended.outcome.end == Outcome::End::finished && ended.outcome.reason.empty() &&
                         !std::filesystem::exists(paths.root / plan.runs[*index].file);
    history.outcomes.set(*index, is_lost ? std::nullopt : std::optional(ended.outcome));
  };

  while (std::filesystem::exists(paths.job(history.launches + 1))) {
    LaunchState state(read_job(paths, ++history.launches));
    for (const Event& event : JournalReader(journals_of(paths, state.job())).read_new()) {
      const auto* ended = std::get_if<event::Ended>(&event);
      if (state.apply(event, 0) && ended != nullptr) record(*ended);
    }
    // When a rank dies, an outer launcher kills the supervisor before it can record the crash. Recording it
    // here keeps the same crash from stopping every --resume.
    if (const auto crash = state.is_closed() ? std::nullopt : crash_in(state, paths)) record(*crash);
    for (const auto& [rank, joined] : state.joined()) history.ranks[state.job().first_rank + rank] = joined;
  }
  return history;
}

}  // namespace lockstep
