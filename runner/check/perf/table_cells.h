// Formats JSON numbers for the tables of `lockstep gate` and `lockstep profile`. Null becomes "-".
#pragma once

#include <string>

#include "core/json.h"

namespace lockstep::table_cells {

// "48.2 µs", "1.20 ms", "3.50 s".
std::string milliseconds(const Json& ms);
// "1.20 G" followed by `unit`, in powers of 1000.
std::string scaled(const Json& count, const std::string& unit);
std::string bytes(const Json& count);
std::string count(const Json& count);
// Three significant digits.
std::string figure(const Json& value);

// "cpu, 1 thread" or "cuda:0 (NVIDIA H100)".
std::string device(const Json& environment);

}  // namespace lockstep::table_cells
