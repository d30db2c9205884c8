#include <stdexcept>

#include "comm/nccl_communicator.h"

namespace lockstep {

std::string nccl_version() { return ""; }

void set_nccl_timeout(std::chrono::duration<double> /*timeout*/) {}

bool nccl_is_stuck() { return false; }

std::unique_ptr<Communicator> make_nccl_communicator(const MpiComm& /*comm*/) {
  throw std::logic_error("lockstep was built without NCCL");
}

}  // namespace lockstep
