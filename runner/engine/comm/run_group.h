// The group of ranks that executes one run: its control messages, failure handling and communicators.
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

// Thrown on the other ranks of a group when one rank calls give_up().
class PeerFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class RunGroup {
 public:
  explicit RunGroup(std::unique_ptr<MpiComm> comm);
  ~RunGroup();
  RunGroup(const RunGroup&) = delete;
  RunGroup& operator=(const RunGroup&) = delete;

  int rank() const;
  int size() const;

  // All-gathers one string per rank. If a rank calls give_up() instead, throws PeerFailed with its reason.
  std::vector<std::string> share(const std::string& message);
  // The same, but only rank 0 gets the strings.
  std::vector<std::string> gather(std::string message);
  // Reports this rank's failure to the others, who receive it in their next share() or give_up(). Returns
  // false on timeout: some rank is then stuck elsewhere, and only ending the launch frees it.
  bool give_up(const std::string& reason, std::chrono::milliseconds timeout);

  // A buffer to send to `peer`, or to fill with data from `peer`.
  struct Parcel {
    int peer = 0;
    std::span<std::byte> bytes;
  };
  // Sends and receives all buffers at once. Between two ranks, they arrive in the order listed. Collective,
  // and throws PeerFailed as share() does.
  void exchange(const std::vector<Parcel>& outgoing, const std::vector<Parcel>& incoming);
  // The 0.1 name of exchange().
  void trade(const std::vector<Parcel>& out, const std::vector<Parcel>& in) { exchange(out, in); }

  // The communicator for a model's collectives among `members`, which are ranks of this group and include the
  // caller. Every member must call this. It works on GPU memory if `gpus` is given, and otherwise on host
  // memory. The result is cached, and stays valid until the first call after a give_up().
  Communicator& communicator(const std::vector<int>& members, const Devices* gpus = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
