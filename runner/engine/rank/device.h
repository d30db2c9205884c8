#pragma once

#include <string>
#include <vector>

#include "cases/case.h"
#include "comm/devices.h"

namespace lockstep {

// In seconds. NCCL's start-up can take longer than a small case's timeout.
inline constexpr double kMinNcclTimeout = 120;

// Assigns each rank a device on which it can run all of `cases`. All ranks must call it before any work on a
// GPU. `device` is "auto", "cpu" or "cuda". Throws InputError if there is no such device, or if a case needs
// LibTorch and this installation lacks it.
Devices open_devices(World& world, const std::string& device, const std::vector<Case>& cases);

// `devices`, or null if the ranks run on the CPU.
inline const Devices* gpus_of(const Devices& devices) {
  return devices.gpu() != nullptr ? &devices : nullptr;
}
// Returns PyTorch's name: "cpu" for null, or "cuda:1".
std::string device_name(const Devices* gpus);

// Versions, the device and the communication back end of this rank.
Json environment_of(const Devices& devices);

}  // namespace lockstep
