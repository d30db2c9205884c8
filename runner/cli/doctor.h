#pragma once

#include <optional>
#include <string>

namespace lockstep {

// A flag that was not given is "".
struct DoctorOptions {
  std::optional<int> ranks;
  std::string device = "auto";
  std::string launcher;
  bool json = false;
};

// Launches ranks, prints what they are and whether they work, and returns 0 or 3. Throws InputError.
int doctor(const DoctorOptions& options);

}  // namespace lockstep
