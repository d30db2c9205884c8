#pragma once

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
    // Whether it ran with the autocast of its patch, or of the reference's, turned off.
    bool autocast_off = false;
  };

  std::string id;
  std::string case_name;
  Cell cell;
  Verdict verdict;
  std::optional<double> seconds;
  // The largest of any compared tap.
  std::optional<double> noise_ratio;
  std::optional<std::string> activations;
  std::optional<std::string> reference;
  std::optional<std::string> oracle;
  std::optional<Twin> twin;
  // A shell command that runs this combination alone.
  std::string rerun;
  // For a Python model, and else null: its taps by what was inferred about them, and what ran it.
  Json inferred;
  Json python;
};

// run.json, which schemas/run.schema.json describes.
struct RunRecord {
  // What it takes to run the combinations again, from any folder.
  struct Origin {
    // Absolute, by the case's name.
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
  // When it ended, in UTC: "2026-03-01T02:00:00Z". It is "" in older files, and `origin` is empty there.
  std::string ended;
  Origin origin;
  // Against a baseline, as history/changes.h reads it; else null.
  Json changes;
};

// 0, 1 or 3. A run that was stopped is never 0.
int exit_code_for(const RunRecord& record);

// The fields that name a combination: `id`, `case` and one for each axis of the matrix.
Json combination_json(const std::string& id, const std::string& case_name, const Cell& cell);
// Reads those fields back. Throws Json::exception or std::invalid_argument.
CombinationRecord named_combination(const Json& json);
Json to_json(const RunRecord& record);

// Both take the run folder. Reading throws InputError if run.json is missing, damaged or of a later schema.
void write_run_record(const std::filesystem::path& folder, const RunRecord& record);
RunRecord read_run_record(const std::filesystem::path& folder);

}  // namespace lockstep
