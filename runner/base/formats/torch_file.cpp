#include "formats/torch_file.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <tuple>

#include "core/json.h"
#include "formats/float8.h"
#include "os/file_io.h"
#include "os/installation.h"
#include "os/mapped_file.h"
#include "os/process.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A process that runs python/lockstep/torch_files/locate.py. It serves many files, because importing torch
// takes seconds, and exits when it has been idle for a while.
class Locator {
 public:
  // Throws std::system_error.
  explicit Locator(TorchPython python) : python_(std::move(python)), log_(memfd_create("log", MFD_CLOEXEC)) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot make a socket");
    socket_ = FileDescriptor(ends[0]);
    const FileDescriptor other_end(ends[1]);
    const Command command{{python_interpreter(python_.interpreter),
                           python_package() / "torch_files/locate.py", std::to_string(other_end.get())},
                          python_.env};
    process_ = std::make_unique<Process>(command, log_path(), other_end.get());
  }

  const TorchPython& python() const { return python_; }

  // Returns nullopt if the process has ended.
  std::optional<Json> ask(const fs::path& path) const {
    send(socket_.get(), path.c_str(), path.native().size() + 1, MSG_NOSIGNAL);
    std::string reply;
    std::array<char, 65536> part{};
    while (!reply.ends_with('\n')) {
      const ssize_t size = recv(socket_.get(), part.data(), part.size(), 0);
      if (size < 0 && errno == EINTR) continue;
      if (size <= 0) return std::nullopt;
      reply.append(part.data(), size);
    }
    return Json::parse(reply);
  }

  std::string why_ended() const {
    const int code = process_->exit_code(std::chrono::seconds(5)).value_or(0);
    std::string text = read_file(log_path());
    text.erase(text.find_last_not_of('\n') + 1);
    return fmt::format("{} ended with code {}{}{}", python_interpreter(python_.interpreter), code,
                       text.empty() ? "" : ": ", text.substr(text.rfind('\n') + 1));
  }

 private:
  fs::path log_path() const { return fmt::format("/proc/self/fd/{}", log_.get()); }

  TorchPython python_;
  FileDescriptor log_;
  FileDescriptor socket_;
  std::unique_ptr<Process> process_;
};

Json ask_locator(const MappedFile& file, const TorchPython& python) {
  static std::unique_ptr<Locator> locator;
  const fs::path path = fs::absolute(file.path());
  if (locator && locator->python() == python) {
    if (std::optional<Json> reply = locator->ask(path)) return std::move(*reply);
  }
  std::string cause;
  try {
    locator = std::make_unique<Locator>(python);
    if (std::optional<Json> reply = locator->ask(path)) return std::move(*reply);
    cause = locator->why_ended();
  } catch (const std::system_error& error) {
    cause = error.what();
  }
  file.fail("reading it needs a Python with torch: " + cause);
}

// Checkpoints are opened for each run, and input files for each batch.
const Json& listing_of(const MappedFile& file, const TorchPython& python) {
  using Key = std::tuple<fs::path, size_t, fs::file_time_type, std::string, Environment>;
  static std::mutex mutex;
  static std::map<Key, Json> listings;
  std::error_code ignored;
  const Key key{file.path(), file.contents().size(), fs::last_write_time(file.path(), ignored),
                python.interpreter, python.env};
  const std::scoped_lock lock(mutex);
  const auto found = listings.find(key);
  return found != listings.end() ? found->second
                                 : listings.emplace(key, ask_locator(file, python)).first->second;
}

StoredTensor located_tensor(const MappedFile& file, const std::string& name, const Json& entry) {
  const auto fail = [&](const std::string& problem) {
    file.fail(fmt::format("tensor '{}' {}", name, problem));
  };
  if (entry.contains("problem")) fail(entry["problem"].get<std::string>());
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const Encoding encoding{.strides = entry.at("strides").get<Shape>(), .float8 = find_float8(dtype_name)};
  const std::optional<DType> dtype = encoding.float8 != nullptr ? DType::float32 : parse_dtype(dtype_name);
  if (!dtype) fail(fmt::format("has dtype {}, which is not supported", dtype_name));
  const auto shape = entry.at("shape").get<Shape>();
  if (!checked_byte_size(dtype.value(), shape)) fail("has the impossible shape " + to_string(shape));

  // In double, which cannot overflow and is exact for the size of any file.
  double elements = element_count(shape) == 0 ? 0 : 1;
  for (size_t axis = 0; axis < shape.size() && elements > 0; ++axis)
    elements += static_cast<double>(shape[axis] - 1) * static_cast<double>(encoding.strides.at(axis));
  const auto offset = entry.at("offset").get<size_t>();
  const double width = encoding.float8 != nullptr ? 1 : static_cast<double>(size_of(dtype.value()));
  if (static_cast<double>(offset) + (elements * width) > static_cast<double>(file.contents().size()))
    fail("extends past the end of the file");
  return {file.path(), dtype.value(), shape, file.from(offset), encoding};
}

}  // namespace

TorchFile open_torch_file(const fs::path& path, const TorchPython& python) {
  const MappedFile file(path);
  const Json& listing = listing_of(file, python);
  if (listing.contains("error")) file.fail(listing["error"].get<std::string>());
  TorchFile opened;
  for (const Json& entry : listing.at("tensors")) {
    const auto name = entry.at("name").get<std::string>();
    if (opened.tensors.contains(name) || opened.unreadable.contains(name))
      file.fail(fmt::format("it holds '{}' twice", name));
    try {
      opened.tensors.emplace(name, located_tensor(file, name, entry));
    } catch (const InputError& error) {
      opened.unreadable.emplace(name, error);
    }
  }
  if (opened.tensors.empty() && opened.unreadable.empty()) file.fail("holds no tensor");
  return opened;
}

}  // namespace lockstep
