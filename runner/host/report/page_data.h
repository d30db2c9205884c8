#pragma once

#include "report/summary.h"

namespace lockstep {

// The data that is embedded in report.html for page/data.js. The format is internal.
Json page_data(const Report& report, const ReportSummary& summary);

}  // namespace lockstep
