#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "comm/communicator.h"

namespace lockstep {

class Devices;
class MpiComm;

// Thrown on the other ranks of a team when one of them gives up.
class PeerFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The ranks of one run, and their bookkeeping messages. A model's own traffic goes through communicator().
class RunGroup {
 public:
  explicit RunGroup(std::unique_ptr<MpiComm> comm);
  ~RunGroup();
  RunGroup(const RunGroup&) = delete;
  RunGroup& operator=(const RunGroup&) = delete;

  int rank() const;
  int size() const;

  // Every rank's message, on every rank. Throws PeerFailed, with its reason, if a rank came with give_up().
  std::vector<std::string> share(const std::string& message);
  // Meets the others' next share(), or their own give_up(). False if they did not all come within
  // `patience`: they are then stuck elsewhere, and only ending the launch frees them.
  bool give_up(const std::string& reason, std::chrono::milliseconds patience);

  struct Parcel {
    int peer = 0;
    std::span<std::byte> bytes;
  };
  // Collective, and may throw as share() does. Sends and receives all at once. Between two ranks, parcels
  // arrive in the order in which they are listed.
  void trade(const std::vector<Parcel>& outgoing, const std::vector<Parcel>& incoming);

  // For `members` (ranks of this team, this one among them), who must all ask. It works on host
  // memory, or on that of `gpus`. It is kept until the first call after some rank has given up.
  Communicator& communicator(const std::vector<int>& members, const Devices* gpus = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
