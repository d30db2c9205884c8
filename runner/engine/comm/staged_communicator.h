// The backend for ranks that share a GPU, which NCCL rejects: it copies GPU buffers through host memory.
#pragma once

#include <memory>

#include "comm/communicator.h"

namespace lockstep {

std::unique_ptr<Communicator> make_staged_communicator(std::unique_ptr<Communicator> host);

}  // namespace lockstep
