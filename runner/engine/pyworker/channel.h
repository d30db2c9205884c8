#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <stdexcept>
#include <utility>

#include "core/array.h"
#include "core/json.h"
#include "os/file_io.h"

namespace lockstep {

// Thrown when the process at the other end has exited or closed its socket.
class ChannelClosed : public std::runtime_error {
 public:
  ChannelClosed() : std::runtime_error("the Python worker closed its connection") {}
};

struct Message {
  Json body;
  FileDescriptor descriptor;
  // Its enclosed bytes, or a view of the worker's buffer.
  std::optional<Array> values;

  // For a message with `dtype` and `shape`. The worker reuses a buffer once no copy of its array is left.
  Array tensor() const;
};

// One end of a private socket pair. A message is a length, a JSON body, as many raw bytes as the body's
// `enclosed` says, and at most one file descriptor. python/lockstep/worker/channel.py is the other end.
class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}
  // Returns a channel and the descriptor of its other end.
  static std::pair<Channel, FileDescriptor> make_pair();

  void send(const Json& body, int descriptor = -1, std::span<const std::byte> enclosed = {});
  // A large tensor goes through anonymous shared memory, which is freed when its last user closes it.
  void send_tensor(const Array& values);
  // Returns nothing if no message starts within `timeout`.
  std::optional<Message> receive(std::chrono::milliseconds timeout);

 private:
  // A mapping of one of the worker's buffers (worker/buffers.py).
  struct Buffer {
    std::shared_ptr<std::byte> start;
    size_t size = 0;
  };

  void read(std::span<char> bytes, FileDescriptor& descriptor);
  Array view_buffer(const Message& message);

  FileDescriptor socket_;
  std::map<int64_t, Buffer> buffers_;
};

}  // namespace lockstep
