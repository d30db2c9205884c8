#pragma once

#include <memory>
#include <string>

#include "comm/binding.h"
#include "comm/communicator.h"
#include "core/json.h"

namespace lockstep {

class MpiComm;
class World;

// Where the ranks of a launch compute: all on the CPU, or each on a GPU.
class Devices {
 public:
  // Collective over the world. Agrees on `device` ("auto", "cpu" or "cuda") and makes this rank's GPU the
  // current one. If that can't be done, every rank throws the same error.
  Devices(World& world, const std::string& device, const VisibleGpus& visible);

  // This rank's, or null on the CPU.
  const Gpu* gpu() const { return binding_.seats.empty() ? nullptr : &binding_.seats[rank_].gpu; }

  // Collectives on the GPUs of `comm`'s ranks: through NCCL, unless two share one. Collective over `comm`.
  std::unique_ptr<Communicator> connect(std::unique_ptr<MpiComm> comm) const;

  // This rank's device, the back end and the versions behind them.
  Json environment() const;

 private:
  int rank_;
  Binding binding_;
};

}  // namespace lockstep
