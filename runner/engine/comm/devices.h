// Selects the device of each rank in a launch: either all ranks use the CPU, or each uses a GPU.
#pragma once

#include <memory>
#include <string>

#include "comm/binding.h"
#include "comm/communicator.h"
#include "core/json.h"

namespace lockstep {

class MpiComm;
class RunGroup;
class World;

class Devices {
 public:
  // Collective over all ranks. Resolves `device` ("auto", "cpu" or "cuda") and makes this rank's GPU current.
  // If that fails on any rank, every rank throws the same error. Without `needs_context`, the GPU is only
  // chosen, for another process to use: in exclusive mode a GPU allows one process a CUDA context.
  Devices(World& world, const std::string& device, const VisibleGpus& visible, bool needs_context = true);

  // This rank's GPU, or null on the CPU.
  const Gpu* gpu() const { return binding_.seats.empty() ? nullptr : &binding_.seats[rank_].gpu; }

  // True if two ranks of `group` are on one GPU, which NCCL refuses. Collective over `group`.
  bool share_a_gpu(RunGroup& group) const;

  // Creates a communicator for GPU memory. It uses NCCL, unless NCCL is missing or two ranks share a GPU:
  // then it copies through the host. Collective over `comm`.
  std::unique_ptr<Communicator> connect(std::unique_ptr<MpiComm> comm) const;

  // Describes this rank's device, the backend and the library versions.
  Json environment() const;

 private:
  int rank_;
  bool has_context_;
  Binding binding_;
};

}  // namespace lockstep
