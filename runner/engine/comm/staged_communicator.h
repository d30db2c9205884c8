#pragma once

#include <memory>

#include "comm/communicator.h"

namespace lockstep {

// Collectives on GPU memory, by way of the host's. For ranks that share a GPU, which NCCL refuses.
std::unique_ptr<Communicator> make_staged_communicator(std::unique_ptr<Communicator> host);

}  // namespace lockstep
