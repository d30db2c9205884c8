#pragma once

// Generic text helpers: counts, ranges, sizes, durations and shell commands.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace lockstep {

// Converts the ASCII letters to lower case.
std::string to_lower(std::string_view text);
// "1 rank", "2 ranks".
std::string counted(int64_t count, std::string_view noun);
// "0-7, 12". Ends in ", ..." if there are more than `max_listed` ranges. See also consecutive_ranges().
std::string range_list(const std::vector<Range>& ranges, size_t max_listed = SIZE_MAX);
inline std::string short_range_list(const std::vector<Range>& ranges) { return range_list(ranges, 8); }
// "token 3", "tokens 0-7, 12".
std::string named_ranges(std::string_view noun, const std::vector<Range>& ranges);
// "rank 1", "ranks 0, 1", "ranks 0-3, 6". `ranks` must be sorted.
std::string rank_list(const std::vector<int>& ranks);
// "512 B", "1.4 GB", in powers of 1000.
std::string byte_size(double bytes);

// "0.4 s", "12 s", "3 min 20 s", "2 h 5 min".
std::string duration_text(double seconds);
// Returns seconds. Accepts "90", "90s", "1.5h", "1h30m", and Slurm's "MM:SS", "HH:MM:SS" and "D-HH:MM:SS".
std::optional<double> parse_duration(std::string_view text);

// Quotes and joins `words`, so that a POSIX shell splits the line into the same words.
std::string shell_command(const std::vector<std::string>& words);

}  // namespace lockstep
