#pragma once

#include <optional>

#include "report/text_pool.h"
#include "report/trace.h"

namespace lockstep {

// Encodes a trace for page/data.js. All rows go into one string, which is much smaller than JSON objects, and
// which the page parses only when the user opens the combination.
Json tap_rows_json(const RunRecord& run, const Trace& trace, TextPool& pool);

}  // namespace lockstep
