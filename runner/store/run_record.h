#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cases/cell.h"
#include "compare/verdict.h"
#include "core/json.h"

namespace lockstep {

// One entry of run.json's `combinations`. Paths are relative to the run folder, and absent unless the
// file was finished.
struct CombinationRecord {
  struct Twin {
    std::string id;
    std::optional<std::string> activations;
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
  Json environment = Json::object();
  // Why the run ended before it was complete, or "".
  std::string stopped;
  double seconds = 0;
  std::vector<CombinationRecord> combinations;
};

// The fields that name a combination: `id`, `case` and one for each axis of the matrix.
Json combination_json(const std::string& id, const std::string& case_name, const Cell& cell);
Json to_json(const RunRecord& record);

// Both take the run folder. Reading throws InputError if run.json is missing, damaged or of a later schema.
void write_run_record(const std::filesystem::path& folder, const RunRecord& record);
RunRecord read_run_record(const std::filesystem::path& folder);

}  // namespace lockstep
