#pragma once

#include <optional>
#include <string_view>

namespace lockstep {

// Bytes, from "4096", "512MB" or "1.5G" in powers of 1000, or "2GiB" in powers of 1024, in any letter case.
std::optional<double> bytes_in(std::string_view text);

}  // namespace lockstep
