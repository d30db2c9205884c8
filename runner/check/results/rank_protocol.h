#pragma once

#include <string_view>

namespace lockstep {

// The argument of a rank that learns its job from rank 0. Given to rank 0 too, it sends all ranks home.
inline constexpr const char* kJoinArgument = "--join";
// In place of a run folder, and followed by the device. Rank 0 then prints JSON lines with the prefix.
inline constexpr const char* kDoctorArgument = "--doctor";
inline constexpr std::string_view kFindingPrefix = "lockstep-doctor: ";
// How a rank exits when it can't even journal that it can't write.
inline constexpr int kJournalUnwritable = 74;

// A rank writes this and a run's id to its log when it begins the run.
inline constexpr std::string_view kLogHeading = "== ";

}  // namespace lockstep
