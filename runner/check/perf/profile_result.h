// The measurements of `lockstep profile`, and their JSON, text and trace output.
#pragma once

#include <string>
#include <vector>

#include "perf/request.h"
#include "perf/timeline.h"
#include "terminal/style.h"

namespace lockstep {

// The peak throughput of the hardware.
struct Peak {
  // The total for all devices that the ranks use.
  double tflops = 0;
  bool is_measured = false;
  // The source of the figure, for the report.
  std::string detail;
};

// The measurements of the baseline or the candidate.
struct ProfiledSide {
  Side side = Side::baseline;
  // The slowest rank's time in each round.
  std::vector<double> seconds;
  // One for each rank that received a sample.
  std::vector<Timeline> timelines;
  Peak peak;
};

// The result follows schemas/profile.schema.json.
Json profile_json(const Case& test_case, const BenchmarkRequest& request,
                  const std::vector<ProfiledSide>& sides, bool on_gpu);
std::string profile_text(const Json& profile, const Style& style);

// Uses Chrome's trace event format, with one process per side and rank. Every process starts at time zero.
Json chrome_trace(const BenchmarkRequest& request, const std::vector<ProfiledSide>& sides);

}  // namespace lockstep
