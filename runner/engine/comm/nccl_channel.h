// Runs NCCL calls with a timeout.
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>

namespace lockstep {

class MpiComm;

// Throws unless the call succeeded or is in progress.
void check_nccl(ncclResult_t result);

// A non-blocking NCCL communicator with its own stream. Every wait polls for errors and for the timeout.
// After either, the channel aborts the communicator and throws, and every later call throws too.
class NcclChannel {
 public:
  using Calls = std::function<void(ncclComm_t, cudaStream_t)>;

  // Collective over `ranks`.
  explicit NcclChannel(const MpiComm& ranks);

  // Issues `calls` as one NCCL group. They start after the work that is already on the default stream, and
  // overlap with work queued there later. `what` names them in error messages.
  void start(std::string_view what, const Calls& calls);
  // Waits for everything that start() has issued.
  void finish(std::string_view what);

 private:
  template <typename Handle, auto kRelease>
  struct Releaser {
    void operator()(Handle handle) const { kRelease(handle); }
  };
  template <typename Handle, auto kRelease>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, kRelease>>;

  // ncclCommDestroy waits for unfinished collectives. ncclCommAbort can block too, until every live rank has
  // called it, so it runs in a thread that is abandoned after a timeout. See nccl_is_stuck().
  static void abort(ncclComm_t comm);

  void guarded(std::string_view what, const std::function<void()>& steps);
  void await(const std::function<bool()>& is_done) const;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> inputs_ready_;
  // Null after a failure.
  Owned<ncclComm_t, abort> comm_;
};

}  // namespace lockstep
