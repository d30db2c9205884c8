#pragma once

#include <string>

#include "comm/devices.h"

namespace lockstep {

// In seconds. NCCL's start-up can take longer than a small case's timeout.
inline constexpr double kMinNcclTimeout = 120;

// Assigns each rank its device. All ranks must call it before any work on a GPU. `device` is "auto", "cpu" or
// "cuda". If LibTorch has been loaded, GPUs count only if it can use them.
Devices open_devices(World& world, const std::string& device);

// `devices`, or null if the ranks run on the CPU.
inline const Devices* gpus_of(const Devices& devices) {
  return devices.gpu() != nullptr ? &devices : nullptr;
}
// Returns PyTorch's name: "cpu" for null, or "cuda:1".
std::string device_name(const Devices* gpus);

// Versions, the device and the communication back end of this rank.
Json environment_of(const Devices& devices);

}  // namespace lockstep
