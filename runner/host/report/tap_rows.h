#pragma once

#include <optional>

#include "compare/tolerance.h"
#include "report/text_pool.h"
#include "report/trace.h"

namespace lockstep {

// The limit of the noise ratio that the run recorded for `each`, had it been of `dtype`. Nothing under a rule
// that has none.
std::optional<Tolerance> recorded_tolerance(const RunRecord& run, const CombinationRecord& each, DType dtype);

// A trace for page/data.js. Its rows are one text, which is a fraction of the size of JSON objects, and is
// parsed only when the cell is opened.
Json tap_rows_json(const RunRecord& run, const Trace& trace, TextPool& pool);

}  // namespace lockstep
