#pragma once

// Collects what the page's panel shows for a combination: its steps, pictures, taps, heat map and
// explanation.

#include "report/page_encoding.h"
#include "report/summary.h"

namespace lockstep {

// Returns pairs of a combination's index and its details. Budgets limit the page's size and the reading time,
// so the combinations that a user is most likely to open come first. An unreadable file gives an error
// message instead of figures.
Json details_json(const Report& report, const ReportSummary& summary, TextPool& pool);

}  // namespace lockstep
