#pragma once

#include <ATen/ATen.h>

#include <string>

#include "comm/devices.h"
#include "plan/plan.h"

// LibTorch's side of a rank's device.
namespace lockstep {

// Collective over the world, and before any work on a GPU. `device` is "auto", "cpu" or "cuda".
Devices open_devices(World& world, const std::string& device);

at::Device device_of(const Devices& devices);
// The same, unless the case keeps its reference and oracle on the CPU.
at::Device device_for(const Devices& devices, const Case& test_case, Role role);

// Versions, the device and the back end of this rank.
Json environment_of(const Devices& devices);

// Hands the memory that LibTorch keeps for reuse back to the GPU, for NCCL and for the other ranks on it.
void release_cached_memory(const Devices& devices);

}  // namespace lockstep
