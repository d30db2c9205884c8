// The backend for collectives on host memory.
#pragma once

#include <memory>

#include "comm/communicator.h"

namespace lockstep {

class MpiComm;

std::unique_ptr<Communicator> make_mpi_communicator(std::unique_ptr<MpiComm> comm);

}  // namespace lockstep
