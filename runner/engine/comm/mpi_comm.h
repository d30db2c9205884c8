// An owning wrapper for MPI_Comm, transfers of any size, and waits that sleep instead of spinning.
#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace lockstep {

// Views adjacent parts of the memory at `start`, with `counts[i]` elements in part i.
std::vector<std::span<std::byte>> split_bytes(void* start, const std::vector<int64_t>& counts,
                                              size_t element_size = 1);

class MpiComm {
 public:
  // MPI's counts and offsets are ints, and Open MPI also adds them up in ints.
  static constexpr size_t kLargestCall = size_t{1} << 30U;

  // No MPI call gets more than `largest_call` bytes. All members must give the same value.
  explicit MpiComm(MPI_Comm owned, size_t largest_call = kLargestCall);
  ~MpiComm();
  MpiComm(const MpiComm&) = delete;
  MpiComm& operator=(const MpiComm&) = delete;

  MPI_Comm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // The world rank of each member, in rank order.
  std::vector<int> world_ranks() const;

  // Creates a communicator for `members`. Only those ranks call it.
  std::unique_ptr<MpiComm> subset(const std::vector<int>& members) const;

  bool fits_one_call(size_t bytes) const { return bytes <= largest_call_; }
  // Cuts `bytes` into pieces of whole elements that each fit one call.
  std::vector<std::span<std::byte>> pieces(std::span<std::byte> bytes, size_t element_size = 1) const;
  // Collective. `parts` comes from split_bytes(), and has one part for each rank.
  void all_gather(std::span<const std::byte> mine, const std::vector<std::span<std::byte>>& parts) const;

 private:
  MPI_Comm comm_;
  size_t largest_call_;
  int rank_ = 0;
  int size_ = 0;
};

// Sends and receives of any size. Between two ranks they match in the order in which they were started, and
// both ends must give the same size. The destructor waits for them.
class MpiMessages {
 public:
  explicit MpiMessages(const MpiComm& comm) : comm_(comm) {}
  ~MpiMessages() { wait(); }
  MpiMessages(const MpiMessages&) = delete;
  MpiMessages& operator=(const MpiMessages&) = delete;

  void receive(int peer, std::span<std::byte> bytes);
  void send(int peer, std::span<std::byte> bytes);
  // Spins, because a large message makes progress only while both ranks are inside MPI.
  void wait();

 private:
  const MpiComm& comm_;
  std::vector<MPI_Request> requests_;
};

// Polls `is_done` until it returns true. Returns false on timeout.
bool poll_sleeping(const std::function<bool()>& is_done,
                   std::optional<std::chrono::duration<double>> timeout);

// Replaces MPI_Wait, which spins and starves busy ranks if ranks outnumber cores. Returns false on timeout.
bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> timeout = std::nullopt);

}  // namespace lockstep
