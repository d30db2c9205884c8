// The interface that every collective backend implements. layers/collectives.h wraps it for tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/dtype.h"

namespace lockstep {

// A view of contiguous elements, in host or GPU memory as the communicator requires.
struct Buffer {
  void* data = nullptr;
  int64_t count = 0;
  DType dtype = DType::float32;
};

// How many elements of a buffer belong to each rank, in rank order.
using Counts = std::vector<int64_t>;

// An asynchronous transfer. Its buffers must outlive it. The destructor waits for it to finish.
class Transfer {
 public:
  virtual ~Transfer() = default;
  virtual void wait() = 0;
};

// Collectives among the ranks of one mesh axis. The ranks' parts may be uneven or empty.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Sums in place, in the buffer's own dtype.
  virtual void all_reduce(Buffer values) = 0;
  // Sums `all` over the ranks, and writes this rank's part of the sum to `mine`.
  virtual void reduce_scatter(Buffer all, const Counts& counts, Buffer mine) = 0;
  virtual void all_gather(Buffer mine, Buffer all, const Counts& counts) = 0;
  virtual void all_to_all(Buffer outgoing, const Counts& sent, Buffer incoming, const Counts& received) = 0;
  // Starts sending to the next rank and receiving from the previous one.
  virtual std::unique_ptr<Transfer> rotate(Buffer outgoing, Buffer incoming) = 0;
};

}  // namespace lockstep
