#pragma once

#include <memory>

#include "comm/communicator.h"

namespace lockstep {

class MpiComm;

// Collectives on host memory.
std::unique_ptr<Communicator> make_mpi_communicator(std::unique_ptr<MpiComm> comm);

}  // namespace lockstep
