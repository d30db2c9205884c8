#pragma once

// `lockstep trace`: one combination's figures, tap by tap.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compare/figures.h"
#include "compare/step_index.h"
#include "core/json.h"
#include "results/run_record.h"
#include "terminal/style.h"

namespace lockstep {

struct TraceSelection {
  // Globs; empty selects all.
  std::vector<std::string> taps;
  // If absent, each tap shows its worst sample.
  std::optional<int64_t> sample;
  // The figures of the float32 twin instead of the combination's own.
  bool twin = false;
};

struct Trace {
  CombinationRecord combination;
  TraceSelection selection;
  // The activation file, relative to the run folder. Absent if the combination or twin did not finish.
  std::optional<std::string> file;
  // One for each selected tap, in tap order.
  std::vector<TapRow> rows;
  // The first tap that diverges in `file`, even if it is not selected. The verdict may name the twin's
  // instead.
  std::optional<std::string> first_diverged;
  // Set for a case with `steps`, if the reference's file can be read.
  std::optional<StepIndex> steps;

  // For display: "blocks.0 (step 12)" inside a loop, and otherwise the tap's name.
  std::string label(const std::string& tap) const {
    const std::optional<StepPlace> place = steps ? steps->place_of(tap) : std::nullopt;
    return place ? place->label(tap) : tap;
  }
  bool is_first_divergence(const TapRow& row) const {
    return row.state == TapState::diverged && row.tap == first_diverged;
  }
};

// Throws InputError if the selection matches nothing or the activation file can't be read.
Trace load_trace(const std::filesystem::path& run_folder, const CombinationRecord& combination,
                 const TraceSelection& selection);

// Returns true if the two sides were compared element by element.
bool is_measured(const TapRow& row);
bool has_approximate_median(const TapRow& row);
// The position of the largest difference in the reference's shape.
std::optional<Shape> worst_position(const TapRow& row);

std::string to_text(const Trace& trace, Style style = {});
Json to_json(const Trace& trace);

}  // namespace lockstep
