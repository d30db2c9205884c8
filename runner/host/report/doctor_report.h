#pragma once

#include <string>

#include "core/json.h"

namespace lockstep {

// How the launch of `lockstep doctor` went.
struct DoctorLaunch {
  std::string launcher;
  int ranks = 1;
  // Rank 0's findings, among whatever else the launcher and the ranks printed.
  std::string output;
  // What the launcher did other than exit with 0, or "".
  std::string trouble;
};

// What `lockstep doctor --json` prints.
Json diagnose(const DoctorLaunch& launch);
std::string diagnosis_text(const Json& diagnosis);

}  // namespace lockstep
