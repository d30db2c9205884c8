#pragma once

#include <ATen/ATen.h>

#include <array>
#include <string>
#include <string_view>

#include "comm/communicator.h"

// What `lockstep doctor` tries. Each gives what went wrong on this rank, or "".
namespace lockstep {

inline constexpr std::array<std::string_view, 5> kCollectives{"all_reduce", "reduce_scatter", "all_gather",
                                                              "all_to_all", "rotate"};

// Collective. In every floating dtype, with equal parts and with uneven and empty ones.
std::string check_collective(std::string_view collective, Communicator& ranks, at::Device device);

// That LibTorch has working kernels for the device.
std::string check_matmul(at::Device device);

}  // namespace lockstep
