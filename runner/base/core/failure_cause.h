#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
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
  // A result of the reference that anything would agree with. Only a rank finds these.
  not_finite,
  constant,
};

inline constexpr std::array<std::string_view, 7> kFailureCauses{
    "other", "rejected_inputs", "host_memory", "gpu_memory", "disk_full", "not_finite", "constant"};

// Thrown for the last two causes.
class UnusableReference : public std::runtime_error {
 public:
  UnusableReference(FailureCause cause, const std::string& reason)
      : std::runtime_error(reason), cause_(cause) {}
  FailureCause cause() const { return cause_; }

 private:
  FailureCause cause_;
};

inline std::string_view name_of(FailureCause cause) { return kFailureCauses.at(static_cast<size_t>(cause)); }

// Returns `other` for an unknown name.
inline FailureCause parse_failure_cause(std::string_view name) {
  const auto* found = std::ranges::find(kFailureCauses, name);
  return found == kFailureCauses.end() ? FailureCause::other
                                       : static_cast<FailureCause>(found - kFailureCauses.begin());
}

}  // namespace lockstep
