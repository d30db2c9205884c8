#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "core/error.h"
#include "core/format.h"

namespace lockstep {

// Parses --time-limit into seconds, or nullopt if it was not given. Throws InputError.
inline std::optional<double> parse_time_limit(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::optional<double> seconds = parse_duration(text);
  if (seconds && *seconds > 0) return seconds;
  throw InputError(
      {}, fmt::format("--time-limit takes a time such as 90s, 45m, 1h30m or 01:30:00, not '{}'", text));
}

}  // namespace lockstep
