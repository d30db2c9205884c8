// Executes the stand-in's NCCL calls over MPI.
#pragma once

#include <mpi.h>
#include <nccl.h>

#include <cstdint>
#include <vector>

namespace lockstep::stand_in {

struct Call {
  enum class Kind : uint8_t { all_reduce, reduce, reduce_scatter, all_gather, broadcast, send, receive };

  Kind kind = Kind::send;
  const void* from = nullptr;
  void* to = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclInt8;
  // The peer or the root.
  int other = 0;
};

// Runs the calls of one NCCL group, and checks that each matches its counterparts on the other ranks.
void run_group(MPI_Comm comm, const std::vector<Call>& calls);

}  // namespace lockstep::stand_in
