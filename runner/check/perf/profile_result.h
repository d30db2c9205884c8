#pragma once

#include <string>
#include <vector>

#include "perf/request.h"
#include "perf/timeline.h"
#include "terminal/style.h"

namespace lockstep {

struct Peak {
  // Of all the devices that the ranks use.
  double tflops = 0;
  bool is_measured = false;
  // Where it comes from, in words.
  std::string detail;
};

// What was measured of one side of a profile.
struct ProfiledSide {
  Side side = Side::baseline;
  // The slowest rank's time in each round.
  std::vector<double> seconds;
  // One for each rank that had a sample.
  std::vector<Timeline> timelines;
  Peak peak;
};

// As schemas/profile.schema.json has it.
Json profile_json(const Case& test_case, const BenchmarkRequest& request,
                  const std::vector<ProfiledSide>& sides, bool on_gpu);
std::string profile_text(const Json& profile, const Style& style);

// In Chrome's trace event format, with a process for each side and rank. All start at zero.
Json chrome_trace(const BenchmarkRequest& request, const std::vector<ProfiledSide>& sides);

}  // namespace lockstep
