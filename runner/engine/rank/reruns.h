#pragma once

#include <filesystem>

#include "rank/execution.h"

// The stored reference ran each sample alone, in the combination's dtype. Where a Python variant differs from
// it, these run the reference again in another way, on rank 0. They need a reference of one rank.
namespace lockstep {

bool can_rerun_reference(const Execution& execution);

// On rank 0 alone; see Judge::BatchReference. `stored` is the stored reference, which must outlive the
// result.
Judge::Sources rerun_on_batch(const Execution& execution, StoredTaps& stored,
                              const Judge::BatchRequest& request);

struct RecordedChoices {
  bool has_choices = false;
  // As in ForwardReport.
  bool overflows = false;
};

// On rank 0 alone. Saves the scores of the reference's choices in `folder`, for the variant to follow.
RecordedChoices record_choices(const Execution& execution, const std::filesystem::path& folder,
                               bool with_warm_up);

// Collective. Runs both sides with every value in float64, and returns on rank 0 whether `tap` and the rest
// then agree. Returns nothing if one side cannot run so.
std::optional<bool> agrees_in_float64(const Execution& execution, const std::string& tap,
                                      const RunNotes& notes);

}  // namespace lockstep
