#pragma once

// The differences between a run and its --baseline, as stored in `changes` in run.json.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "results/verdict.h"

namespace lockstep {

// A combination's status in the baseline and in this run.
struct Change {
  std::string id;
  // Absent if that run does not have the combination.
  std::optional<Status> before;
  std::optional<Status> now;
  // This run's reason, or the baseline's if the combination is fixed or gone.
  std::string reason;
};

// For example "torch", "2.12.0", "2.13.0". A value is empty if that run does not have it.
struct EnvironmentChange {
  std::string name;
  std::string before;
  std::string now;
};

// A reference whose values differ from the baseline's.
struct Drift {
  // `computation` means that the case, its files and its inputs are all unchanged.
  enum class Cause : uint8_t { computation, inputs, case_file, files };

  // "qwen-image/reference,seed=0,dtype=float32"
  std::string reference;
  Cause cause = Cause::computation;
  // The first tap that changed, in forward order.
  std::string tap;
  int64_t sample = 0;
  int64_t changed_taps = 0;
  int64_t taps = 0;
  // |now - before| / |before| in the L2 norm, of that tap and of the output. Absent if the shape changed.
  std::optional<double> relative_change;
  std::optional<double> output_change;
  // True if those two are estimated from stored metrics, because one run kept no tensors.
  bool estimated = false;
  // The cause in words: "the input 'timestep' changed".
  std::string detail;
};

// A combination that still passes, but whose noise ratio has moved closer to its limit.
struct NoiseIncrease {
  std::string id;
  // The tap that is nearest to its limit, or "" if the metrics are missing.
  std::string tap;
  // Noise ratios.
  double before = 0;
  double now = 0;
  double limit = 0;
};

// A combination that diverges in both runs, and now by far more.
struct ErrorIncrease {
  std::string id;
  // Relative errors. `now` is absent if it can no longer be measured.
  double before = 0;
  std::optional<double> now;
};

// A combination is in at most one list of Change, and in exactly one if its status changed.
struct Changes {
  // The baseline's folder, as the user gave it.
  std::string baseline;
  // Failing now, and not failing in the baseline. Includes those that it lacked or did not run.
  std::vector<Change> newly_failing;
  std::vector<Change> fixed;
  std::vector<Change> still_failing;
  // Not in the baseline, and not failing.
  std::vector<Change> added;
  std::vector<Change> gone;
  // Tested in the baseline, but skipped or not run now.
  std::vector<Change> untested;
  std::vector<EnvironmentChange> environment;
  std::vector<Drift> drift;
  std::vector<NoiseIncrease> rising_noise;
  // How many references were compared with the baseline's.
  int64_t references_checked = 0;
  // A sentence for each reference that could not be compared, for example because its file is damaged.
  std::vector<std::string> unchecked;
  // Changes among pass, xfail, skipped and not_run that fit no list above, such as from pass to xfail.
  std::vector<Change> other;
  std::vector<ErrorIncrease> worse;
};

// Diverged, xpass, error, crashed or timeout.
constexpr bool is_failing(Status status) { return status >= Status::diverged && status != Status::not_run; }

// The changes of status that no list's name implies: `other`, and those among `still_failing`.
std::vector<Change> other_status_changes(const Changes& changes);

// "was diverged, now error", with `quote` around each status. "now pass" is implied. Empty for a new
// combination.
std::string describe(const Change& change, std::string_view quote = "");
// One sentence, without the reference's or the combination's id.
std::string describe(const Drift& drift);
std::string describe(const NoiseIncrease& rise);
std::string describe(const ErrorIncrease& rise);

// Reading throws Json::exception or std::invalid_argument.
Json to_json(const Changes& changes);
Changes changes_from_json(const Json& json);

}  // namespace lockstep
