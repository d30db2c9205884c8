#pragma once

// Reads and writes run.json, which schemas/run.schema.json describes.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/cell.h"
#include "core/json.h"
#include "results/verdict.h"

namespace lockstep {

// One entry of run.json's `combinations`. Paths are relative to the run folder, and absent unless the
// file was finished.
struct CombinationRecord {
  struct Twin {
    std::string id;
    std::optional<std::string> activations;
    // True if the twin ran with the autocast of its patch, or of the reference's patch, turned off.
    bool autocast_off = false;
  };

  std::string id;
  std::string case_name;
  Cell cell;
  Verdict verdict;
  std::optional<double> seconds;
  // The maximum over all compared taps.
  std::optional<double> noise_ratio;
  std::optional<std::string> activations;
  std::optional<std::string> reference;
  std::optional<std::string> oracle;
  std::optional<Twin> twin;
  // A shell command that runs this combination alone.
  std::string rerun;
  // Null except for a Python model: its taps grouped by inferred placement, and its Python environment.
  Json inferred;
  Json python;
  // Set if it ran with `backward`.
  std::optional<BackwardBatch> backward;
  // As in its Outcome.
  std::vector<StepError> steps;
  std::optional<Approximation> approximation;
  Json hang;

  // The name with which the ids of its reference and its oracle start.
  std::string reference_case_name() const;
};

struct RunRecord {
  // The options needed to run the combinations again, from any working directory.
  struct Origin {
    // Absolute paths, keyed by case name.
    std::map<std::string, std::string> case_files;
    // The values of --set.
    std::vector<std::string> overrides;
    std::string device = "auto";
  };

  Json environment = Json::object();
  // Why the run ended before it was complete, or "".
  std::string stopped;
  double seconds = 0;
  std::vector<CombinationRecord> combinations;
  // When it ended, in UTC: "2026-03-01T02:00:00Z". In older files this and `origin` are empty.
  std::string ended;
  Origin origin;
  // The changes since --baseline (see results/changes.h), or null.
  Json changes;
  // The ids of the references, oracles and jitter runs that were taken from --cache.
  std::vector<std::string> cached;
};

// Returns 0, 1 or 3, as exit_code() does. A run that was stopped never gives 0.
int exit_code_for(const RunRecord& record);

// The fields that identify a combination: `id`, `case` and one for each axis of the matrix.
Json combination_json(const std::string& id, const std::string& case_name, const Cell& cell);
// Reads those fields back. Throws Json::exception or std::invalid_argument.
CombinationRecord named_combination(const Json& json);
Json to_json(const RunRecord& record);

// Both take the run folder. Reading throws InputError if run.json is missing, damaged or of a later schema.
void write_run_record(const std::filesystem::path& folder, const RunRecord& record);
RunRecord read_run_record(const std::filesystem::path& folder);

}  // namespace lockstep
