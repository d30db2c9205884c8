#pragma once

#include <memory>
#include <vector>

#include "comm/communicator.h"

namespace lockstep {

class MpiComm;

// Before each collective, the ranks tell each other over `control` what they are about to do. If they
// disagree about its kind, its dtype or the size of a part, all throw std::runtime_error and `inner` is not
// called: MPI and NCCL would hang, abort or deliver the wrong bytes. `names` are the ranks' numbers in
// messages.
std::unique_ptr<Communicator> make_checked_communicator(std::unique_ptr<Communicator> inner,
                                                        std::unique_ptr<MpiComm> control,
                                                        std::vector<int> names);

}  // namespace lockstep
