#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "comm/communicator.h"

// CMake picks nccl_communicator.cpp or no_nccl.cpp.
namespace lockstep {

class MpiComm;

// Of the library that was loaded: "2.28.9", or "" in a build without NCCL.
std::string nccl_version();

// How long any one wait of this process may take before it aborts its communicator and throws.
void set_nccl_timeout(std::chrono::duration<double> patience);

// Collectives on the current GPU, which no other rank of `comm` may be using. Collective over `comm`.
std::unique_ptr<Communicator> make_nccl_communicator(const MpiComm& comm);

}  // namespace lockstep
