#pragma once

#include "report/summary.h"
#include "report/text_pool.h"

namespace lockstep {

// What the page shows when a cell is opened, as pairs of its position in the run and its taps, its heat map
// and its explanation. Budgets bound the page's size and the time to read the files, and are spent on what
// is most likely to be opened. A file that can't be read is named in place of its figures.
Json details_json(const Report& report, const ReportSummary& digest, TextPool& pool);

}  // namespace lockstep
