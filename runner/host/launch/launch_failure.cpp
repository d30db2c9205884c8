#include "launch/launch_failure.h"

#include <fmt/format.h>

#include "launch/crash_message.h"
#include "launch/launcher.h"

namespace lockstep {
namespace {

// The launcher is gone and no rank's death is on record, as when a whole host is lost.
LaunchFailure inquest_into_exit(const Launch& launch, const RunPaths& paths, bool tried_suspects) {
  if (launch.exit_code() == kJournalUnwritable) {
    return {.cause = fmt::format("the ranks cannot write to {}; is the disk full?", paths.journal().string()),
            .stops_the_run = true};
  }
  LaunchFailure inquest{launch.describe_exit()};
  const std::vector<const Slot*> in_flight = launch.state().in_flight();
  // Only a run that was alone and had been suspected before: the launcher itself may have been killed.
  if (in_flight.size() == 1 && tried_suspects) {
    inquest.culprits.push_back(
        {in_flight.front()->run, Outcome::ended(Outcome::End::crashed, inquest.cause)});
    return inquest;
  }
  for (const Slot* slot : in_flight) inquest.suspects.push_back(slot->run);
  return inquest;
}

}  // namespace

LaunchFailure hold_inquest(const Launch& launch, const RunPaths& paths, bool tried_suspects) {
  const LaunchState& state = launch.state();
  if (const auto& failure = state.failure()) return {failure->reason};
  if (const auto crash = crash_in(state, paths)) return {describe_death(state), {*crash}};
  if (state.first_death()) return {describe_death(state)};
  if (launch.exit_code()) return inquest_into_exit(launch, paths, tried_suspects);
  const std::vector<event::Ended> hangs = state.hangs(launch.now());
  return {hangs.empty() ? "the ranks stopped answering" : "a run hung", hangs};
}

}  // namespace lockstep
