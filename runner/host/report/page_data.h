#pragma once

#include "report/summary.h"

namespace lockstep {

// All that the page's scripts draw from. page/data.js reads it; it is no public format.
Json page_data(const Report& report, const ReportSummary& digest);

}  // namespace lockstep
