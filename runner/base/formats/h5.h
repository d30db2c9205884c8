#pragma once

#include <fmt/format.h>
#include <hdf5.h>

#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/shape.h"

// A thin wrapper over HDF5's C API, for version 1.10.7 and later.
namespace lockstep::h5 {

// The message is only the cause ("the file is damaged"). The caller adds the file name.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws the error of the last HDF5 call: a std::system_error if it has an errno, otherwise an Error.
[[noreturn]] void throw_last_error();

template <typename Result>
Result check(Result result) {
  if (result < 0) throw_last_error();
  return result;
}

// Owns an HDF5 identifier of any kind.
class Handle {
 public:
  Handle() = default;
  // Throws if the call that returned `id` failed.
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t operator*() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }
  // Closing may write to the file. Writers call this, because the destructor cannot report a failure.
  void close() { check(H5Idec_ref(release())); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// Runs `step`. If it throws, adds the file name and the optional object `path` to the message.
template <typename Step>
auto reading(const std::filesystem::path& file, std::string_view path, const Step& step) {
  try {
    return step();
  } catch (const std::exception& error) {
    const std::string part = path.empty() ? "" : fmt::format("{} in ", path);
    throw std::runtime_error(fmt::format("cannot read {}{}: {}", part, file.string(), error.what()));
  }
}

// Call one of these two before any other function here, because they also initialise the library.
Handle create_file(const std::filesystem::path& file);
Handle open_file(const std::filesystem::path& file);

Handle create_group(hid_t parent, const std::string& name);
bool has_link(hid_t group, const std::string& name);
bool has_path(hid_t file, const std::string& path);
std::vector<std::string> link_names(hid_t group);

Handle make_space(const Shape& shape);
Shape shape_of(hid_t space);

// A fixed-width string type. HDF5 stores variable-length strings in a heap without a checksum, and a damaged
// heap can hang a reader.
Handle text_type(size_t width);
// Strips the padding from a fixed-width string.
std::string unpadded(std::string_view field);

bool has_attribute(hid_t object, const char* name);
void write_number(hid_t object, const char* name, uint64_t value);
uint64_t read_number(hid_t object, const char* name);
void write_text(hid_t object, const char* name, const std::string& text);
std::string read_text(hid_t object, const char* name);
void write_texts(hid_t object, const char* name, const std::vector<std::string>& texts);
std::vector<std::string> read_texts(hid_t object, const char* name);

struct WrittenDataset {
  uint64_t checksum = 0;
  // The file offset of the data, or 0 for an empty dataset.
  uint64_t offset = 0;
};

// Writes `bytes` unconverted as a contiguous dataset, with their checksum in the attribute `xxh3`.
WrittenDataset write_dataset(hid_t group, const std::string& name, hid_t type, const Shape& shape,
                             std::span<const std::byte> bytes);
bool has_checksum(hid_t dataset);
uint64_t stored_checksum(hid_t dataset);
// Throws unless `bytes` match the checksum that write_dataset() stored.
void verify_checksum(hid_t dataset, std::span<const std::byte> bytes);

}  // namespace lockstep::h5
