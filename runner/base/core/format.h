#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// "1 rank", "2 ranks".
std::string counted(int64_t count, std::string_view noun);
// "rank 1", "ranks 0, 1", "ranks 0-3, 6". `ranks` is sorted.
std::string rank_list(const std::vector<int>& ranks);
// "512 B", "1.4 GB", in powers of 1000.
std::string byte_size(double bytes);

// "0.4 s", "12 s", "3 min 20 s", "2 h 5 min".
std::string duration_text(double seconds);
// Seconds, from "90", "90s", "1.5h" or "1h30m", or from Slurm's "MM:SS", "HH:MM:SS" and "D-HH:MM:SS".
std::optional<double> parse_duration(std::string_view text);

// A line that a POSIX shell splits back into these words.
std::string shell_command(const std::vector<std::string>& words);

}  // namespace lockstep
