#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

// Why a run ended in an error, where that affects what happens next. It is set where the error is caught, so
// that no later decision has to read a message. python/lockstep/worker/failure.py uses the same names.
enum class FailureCause : uint8_t {
  other,
  // The model's forward raised an error about its inputs, such as a size that it does not support.
  rejected_inputs,
  host_memory,
  gpu_memory,
};

inline constexpr std::array<std::string_view, 4> kFailureCauses{"other", "rejected_inputs", "host_memory",
                                                                "gpu_memory"};

inline std::string_view name_of(FailureCause cause) { return kFailureCauses.at(static_cast<size_t>(cause)); }

// `other` for an unknown name.
inline FailureCause parse_failure_cause(std::string_view name) {
  const auto* found = std::ranges::find(kFailureCauses, name);
  return found == kFailureCauses.end() ? FailureCause::other
                                       : static_cast<FailureCause>(found - kFailureCauses.begin());
}

}  // namespace lockstep
