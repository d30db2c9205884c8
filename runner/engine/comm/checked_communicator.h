// A Communicator wrapper that turns mismatched collectives into an error instead of a hang.
#pragma once

#include <memory>
#include <vector>

#include "comm/communicator.h"

namespace lockstep {

class MpiComm;

// Before each collective, the ranks compare its kind, dtype and part sizes over `control`. On a mismatch,
// every rank throws std::runtime_error without calling `inner`, where MPI or NCCL would hang, abort or
// deliver wrong bytes. `names` gives the rank numbers to use in error messages.
std::unique_ptr<Communicator> make_checked_communicator(std::unique_ptr<Communicator> inner,
                                                        std::unique_ptr<MpiComm> control,
                                                        std::vector<int> names);

}  // namespace lockstep
