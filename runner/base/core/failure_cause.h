#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

// The cause of an error, for the causes that change what lockstep does next. The code that catches the error
// sets it, so no later decision reads a message. python/lockstep/worker/failure.py uses the same names.
enum class FailureCause : uint8_t {
  other,
  // The model's forward raised an error about its inputs, such as a size that it does not support.
  rejected_inputs,
  host_memory,
  gpu_memory,
  disk_full,
};

inline constexpr std::array<std::string_view, 5> kFailureCauses{"other", "rejected_inputs", "host_memory",
                                                                "gpu_memory", "disk_full"};

inline std::string_view name_of(FailureCause cause) { return kFailureCauses.at(static_cast<size_t>(cause)); }

// Returns `other` for an unknown name.
inline FailureCause parse_failure_cause(std::string_view name) {
  const auto* found = std::ranges::find(kFailureCauses, name);
  return found == kFailureCauses.end() ? FailureCause::other
                                       : static_cast<FailureCause>(found - kFailureCauses.begin());
}

}  // namespace lockstep
