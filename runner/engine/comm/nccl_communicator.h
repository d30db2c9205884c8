// The NCCL backend for collectives on GPU memory. CMake picks nccl_communicator.cpp or no_nccl.cpp.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "comm/communicator.h"

namespace lockstep {

class MpiComm;

// The version of the loaded library, such as "2.28.9", or "" if there is none.
std::string nccl_version();

// Sets the limit for each NCCL wait in this process. A timeout aborts the communicator and throws.
void set_nccl_timeout(std::chrono::duration<double> timeout);

// True once aborting a communicator has timed out. Its kernels may still be running, and only the end of the
// process stops them.
bool nccl_is_stuck();

// Collective over `comm`. It uses the current GPU, which no other rank of `comm` may share.
std::unique_ptr<Communicator> make_nccl_communicator(const MpiComm& comm);

}  // namespace lockstep
