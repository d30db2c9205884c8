#pragma once

#include <array>
#include <string>
#include <string_view>

#include "comm/communicator.h"

namespace lockstep {

inline constexpr std::array<std::string_view, 5> kCollectives{"all_reduce", "reduce_scatter", "all_gather",
                                                              "all_to_all", "rotate"};

// For `lockstep doctor`. Runs one of kCollectives in every floating dtype, with equal parts and with uneven
// and empty ones. Returns what went wrong on this rank, or "". Collective.
std::string check_collective(std::string_view collective, Communicator& ranks, bool on_gpu);

}  // namespace lockstep
