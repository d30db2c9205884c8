#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "results/verdict.h"

namespace lockstep {

// One combination whose standing is worth a word.
struct Change {
  std::string id;
  // Absent on the side that does not have it.
  std::optional<Status> before;
  std::optional<Status> now;
  // Tonight's reason; or the baseline's, for one that is fixed or gone.
  std::string reason;
};

// "torch", "2.12.0", "2.13.0". A side that does not have it is "".
struct EnvironmentChange {
  std::string name;
  std::string before;
  std::string now;
};

// A reference that does not compute what it did in the baseline.
struct Drift {
  // `computation` means that the case, its files and its inputs are all as they were.
  enum class Cause : uint8_t { computation, inputs, case_file, files };

  // "qwen-image/reference,seed=0,dtype=float32"
  std::string reference;
  Cause cause = Cause::computation;
  // The first that changed, in the order of the forward.
  std::string tap;
  int64_t sample = 0;
  int64_t changed_taps = 0;
  int64_t taps = 0;
  // |now - before| / |before| in the L2 norm, of that tap and of the output. Absent if the shape changed.
  std::optional<double> relative_change;
  std::optional<double> output_change;
  // Whether those come from stored figures, because a side kept no tensors.
  bool estimated = false;
  // The cause in words: "the input 'timestep' changed".
  std::string detail;
};

// A combination that still passes, with less room than it had.
struct Creep {
  std::string id;
  // The tap that is nearest to its limit, or "" if the figures are gone.
  std::string tap;
  // Noise ratios.
  double before = 0;
  double now = 0;
  double limit = 0;
};

// A run against its baseline. A combination is in at most one of the first six lists.
struct Changes {
  // The baseline's folder, as it was named.
  std::string baseline;
  // These fail tonight, and did not in the baseline. That includes those that it did not have or run.
  std::vector<Change> newly_failing;
  std::vector<Change> fixed;
  std::vector<Change> still_failing;
  // Not in the baseline, and not failing.
  std::vector<Change> added;
  std::vector<Change> gone;
  // These had a verdict in the baseline, and were skipped or not run tonight.
  std::vector<Change> untested;
  std::vector<EnvironmentChange> environment;
  std::vector<Drift> drift;
  std::vector<Creep> creep;
  // How many references were held against the baseline's.
  int64_t references_checked = 0;
  // A sentence for each that could not be, as when its file is damaged.
  std::vector<std::string> unchecked;
};

// Diverged, xpass, error, crashed or timeout.
constexpr bool is_failing(Status status) { return status >= Status::diverged && status != Status::not_run; }

// "computation", "inputs", "case" or "files".
std::string_view name_of(Drift::Cause cause);
// One sentence, without the reference's or the combination's id.
std::string describe(const Drift& drift);
std::string describe(const Creep& creep);

// As run.json's `changes` has it. Reading throws Json::exception or std::invalid_argument.
Json to_json(const Changes& changes);
Changes changes_from_json(const Json& json);

}  // namespace lockstep
