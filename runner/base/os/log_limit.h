#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

inline constexpr uint64_t kLogLimitBytes = uint64_t{16} << 20U;

// If `log` is larger than `limit`, replaces its middle with a note, and keeps a quarter of `limit` at each
// end. It works in place, so a writer that has the file open with O_APPEND can continue, but what that writer
// adds during the call may be lost. Throws std::system_error.
void limit_log(const std::filesystem::path& log, uint64_t limit = kLogLimitBytes);

}  // namespace lockstep
