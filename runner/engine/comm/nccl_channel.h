#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>

namespace lockstep {

class MpiComm;

// Throws unless the call succeeded or is under way.
void check_nccl(ncclResult_t result);

// A non-blocking NCCL communicator with a stream of its own. Every wait polls, so that it can notice an
// error or a deadline; it then aborts the communicator and throws, and so does any later use.
class NcclChannel {
 public:
  using Calls = std::function<void(ncclComm_t, cudaStream_t)>;

  // Collective over `ranks`.
  explicit NcclChannel(const MpiComm& ranks);

  // Issues `calls` as one group. They start once the default stream has done what it has now, and run
  // beside whatever it is given next.
  void start(std::string_view what, const Calls& calls);
  // Returns once all that was started is done.
  void finish(std::string_view what);

 private:
  template <typename Handle, auto kRelease>
  struct Releaser {
    void operator()(Handle handle) const { kRelease(handle); }
  };
  template <typename Handle, auto kRelease>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, kRelease>>;

  void guarded(std::string_view what, const std::function<void()>& steps);
  void await(const std::function<bool()>& is_done) const;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> inputs_ready_;
  // Unlike ncclCommDestroy, aborting never waits for a peer. Null after a failure.
  Owned<ncclComm_t, ncclCommAbort> comm_;
};

}  // namespace lockstep
