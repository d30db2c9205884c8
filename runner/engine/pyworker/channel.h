#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <utility>

#include "core/array.h"
#include "core/json.h"
#include "os/file_io.h"

namespace lockstep {

// The process at the other end is gone.
class ChannelClosed : public std::runtime_error {
 public:
  ChannelClosed() : std::runtime_error("the Python worker has hung up") {}
};

struct Message {
  Json body;
  FileDescriptor descriptor;
  std::optional<Array> enclosed;

  // For a message with `dtype` and `shape`: what it encloses, or a view of its shared memory.
  Array tensor() const;
};

// One end of a private socket pair. A message is a length, JSON, as many bytes as that has `enclosed`, and at
// most one file descriptor. python/lockstep_worker/channel.py is the other end.
class Channel {
 public:
  // A channel, and the descriptor of its other end.
  static std::pair<Channel, FileDescriptor> make_pair();

  void send(const Json& body, int descriptor = -1, std::span<const std::byte> enclosed = {});
  // The elements of a large one go in anonymous shared memory, which vanishes with the last process that
  // holds it.
  void send_tensor(const Array& values);
  // Nothing if no message began within `patience`.
  std::optional<Message> receive(std::chrono::milliseconds patience);

 private:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}
  void read(std::span<char> bytes, FileDescriptor& descriptor);

  FileDescriptor socket_;
};

}  // namespace lockstep
