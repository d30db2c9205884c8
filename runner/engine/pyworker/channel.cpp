#include "pyworker/channel.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/untrusted_json.h"
#include "formats/stored_tensor.h"
#include "os/document.h"

namespace lockstep {
namespace {

// The longest message lists a model's weights, at about 150 bytes each.
constexpr uint64_t kMaxMessageBytes = uint64_t{256} << 20U;
constexpr size_t kFirstRead = 65'536;
// Up to this size, copying is cheaper than shared memory. tensors.py has the same limit.
constexpr size_t kMaxEnclosedBytes = 65'536;

// Messages are validated because the user's code runs in the worker and may write to any descriptor.
[[noreturn]] void throw_bad_message(const std::string& problem) {
  throw std::runtime_error("the Python worker sent " + problem);
}

[[noreturn]] void fail(const char* what) {
  if (errno == EPIPE || errno == ECONNRESET) throw ChannelClosed();
  throw std::system_error(errno, std::generic_category(), what);
}

// The arguments of sendmsg and recvmsg.
struct SocketMessage {
  iovec data{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};

  SocketMessage(std::span<char> bytes, bool with_descriptor) : data{bytes.data(), bytes.size()} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    if (!with_descriptor) return;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
};

struct TensorHeader {
  DType dtype;
  Shape shape;
  size_t size;
};

TensorHeader parse_tensor_header(const Json& body) {
  const std::optional<DType> dtype = parse_dtype(body.at("dtype").get<std::string>());
  if (!dtype) throw_bad_message("a tensor of " + body.at("dtype").dump());
  const Shape shape = integers_in<int64_t>(body.at("shape"));
  const std::optional<uint64_t> claimed = checked_byte_size(*dtype, shape);
  if (!claimed) throw_bad_message("a tensor of the impossible shape " + to_string(shape));
  return {*dtype, shape, *claimed};
}

[[noreturn]] void throw_without_memory(const TensorHeader& header) {
  throw_bad_message("a tensor of shape " + to_string(header.shape) + " without the memory that holds it");
}

}  // namespace

Array Message::tensor() const {
  if (values) return *values;
  const TensorHeader header = parse_tensor_header(body);
  if (header.size > 0) throw_without_memory(header);
  return {header.dtype, header.shape};
}

Array Channel::view_buffer(const Message& message) {
  constexpr size_t kHeaderBytes = 64;
  const TensorHeader header = parse_tensor_header(message.body);
  for (const int64_t number : integers_in<int64_t>(message.body.at("replaces"))) buffers_.erase(number);
  Buffer& buffer = buffers_[integer_in<int64_t>(message.body.at("buffer"))];
  if (struct stat shared{}; fstat(message.descriptor.get(), &shared) == 0 && shared.st_size > 0) {
    const size_t size = shared.st_size;
    void* memory =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, message.descriptor.get(), 0);
    if (memory == MAP_FAILED) fail("cannot map a tensor of the Python worker");
    buffer = {{static_cast<std::byte*>(memory), [size](std::byte* start) { munmap(start, size); }}, size};
  }
  // Reading past the end of the shared memory would raise SIGBUS.
  if (buffer.size < kHeaderBytes || buffer.size - kHeaderBytes < header.size) throw_without_memory(header);
  const auto release = [start = buffer.start](std::byte* /*values*/) {
    std::atomic_ref(*start).store(std::byte{0}, std::memory_order_release);
  };
  return {header.dtype, header.shape, {buffer.start.get() + kHeaderBytes, release}};
}

std::pair<Channel, FileDescriptor> Channel::make_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail("cannot make a socket pair");
  return {Channel(FileDescriptor(ends[0])), FileDescriptor(ends[1])};
}

void Channel::send(const Json& body, int descriptor, std::span<const std::byte> enclosed) {
  const std::string text = json_text(body);
  const uint64_t length = text.size();
  std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  frame.append(reinterpret_cast<const char*>(enclosed.data()), enclosed.size());
  for (std::span<char> rest = frame; !rest.empty();) {
    SocketMessage packet(rest, descriptor >= 0 && rest.size() == frame.size());
    if (cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
      rights->cmsg_len = CMSG_LEN(sizeof descriptor);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    }
    const ssize_t sent = sendmsg(socket_.get(), &packet.header, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) fail("cannot write to the Python worker");
    if (sent > 0) rest = rest.subspan(sent);
  }
}

void Channel::send_tensor(const Array& values) {
  Json body{{"dtype", name_of(values.dtype())}, {"shape", values.shape()}};
  if (const size_t size = values.bytes().size(); size > 0 && size <= kMaxEnclosedBytes) {
    body["enclosed"] = size;
    send(body, -1, values.bytes());
    return;
  }
  FileDescriptor memory;
  for (std::span<const std::byte> rest = values.bytes(); !rest.empty();) {
    if (memory.get() < 0) memory = FileDescriptor(memfd_create("lockstep-tensor", MFD_CLOEXEC));
    const ssize_t written = memory.get() < 0 ? -1 : write(memory.get(), rest.data(), rest.size());
    if (written < 0 && errno != EINTR) fail("cannot share a tensor with the Python worker");
    if (written > 0) rest = rest.subspan(written);
  }
  send(body, memory.get());
}

std::optional<Message> Channel::receive(std::chrono::milliseconds timeout) {
  pollfd watched{socket_.get(), POLLIN, 0};
  const int ready = poll(&watched, 1, static_cast<int>(timeout.count()));
  if (ready < 0 && errno != EINTR) fail("cannot wait for the Python worker");
  if (ready <= 0) return std::nullopt;
  Message message;
  uint64_t length = 0;
  read({reinterpret_cast<char*>(&length), sizeof length}, message.descriptor);
  if (length > kMaxMessageBytes) throw_bad_message("bytes that are not a message");
  // The buffer grows as bytes arrive, so that a wrong length can't cause a huge allocation.
  std::string text;
  while (text.size() < length) {
    const size_t done = text.size();
    text.resize(std::min(length, (2 * done) + kFirstRead));
    read(std::span(text).subspan(done), message.descriptor);
  }
  message.body = parse_shallow(text);
  if (!message.body.is_object()) throw_bad_message("bytes that are not a message");
  if (message.body.contains("buffer")) message.values = view_buffer(message);
  if (!message.body.contains("enclosed")) return message;
  const TensorHeader header = parse_tensor_header(message.body);
  if (header.size > kMaxEnclosedBytes || message.body.at("enclosed") != header.size)
    throw_bad_message("a tensor of shape " + to_string(header.shape) + " with the wrong number of bytes");
  read(message.values.emplace(header.dtype, header.shape).as<char>(), message.descriptor);
  return message;
}

void Channel::read(std::span<char> bytes, FileDescriptor& descriptor) {
  while (!bytes.empty()) {
    SocketMessage packet(bytes, true);
    const ssize_t got = recvmsg(socket_.get(), &packet.header, MSG_CMSG_CLOEXEC);
    if (got == 0) throw ChannelClosed();
    if (got < 0 && errno != EINTR) fail("cannot read from the Python worker");
    if (got < 0) continue;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
      int received = -1;
      std::memcpy(&received, CMSG_DATA(rights), sizeof received);
      descriptor = FileDescriptor(received);
    }
    bytes = bytes.subspan(got);
  }
}

}  // namespace lockstep
