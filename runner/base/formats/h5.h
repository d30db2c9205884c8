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

// What the store needs of HDF5's C API, from version 1.10.7 on.
namespace lockstep::h5 {

// A cause alone ("the file is damaged"): the caller adds the file's name.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws the cause of the call that has just failed: a std::system_error if it has an errno, else an Error.
[[noreturn]] void throw_last_error();

template <typename Result>
Result check(Result result) {
  if (result < 0) throw_last_error();
  return result;
}

// Owns an identifier of any kind.
class Handle {
 public:
  Handle() = default;
  // Throws if the call that gave `id` failed.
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
  // Closing may write, so a writer closes with this, which reports a failure.
  void close() { check(H5Idec_ref(release())); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// Runs `step`, and names the file and the path in it, if there is one, when it fails.
template <typename Step>
auto reading(const std::filesystem::path& file, std::string_view path, const Step& step) {
  try {
    return step();
  } catch (const std::exception& error) {
    const std::string part = path.empty() ? "" : fmt::format("{} in ", path);
    throw std::runtime_error(fmt::format("cannot read {}{}: {}", part, file.string(), error.what()));
  }
}

// One of these two comes before any other call: they also set the library up.
Handle create_file(const std::filesystem::path& file);
Handle open_file(const std::filesystem::path& file);

Handle create_group(hid_t parent, const std::string& name);
bool has_link(hid_t group, const std::string& name);
bool has_path(hid_t file, const std::string& path);
std::vector<std::string> link_names(hid_t group);

Handle make_space(const Shape& shape);
Shape shape_of(hid_t space);

// Text has a fixed width, as HDF5 keeps variable-length strings in a heap that has no checksum and that
// can hang a reader when it is damaged.
Handle text_type(size_t width);
// The text of a fixed-width field, without its padding.
std::string unpadded(std::string_view field);

bool has_attribute(hid_t object, const char* name);
void write_number(hid_t object, const char* name, uint64_t value);
uint64_t read_number(hid_t object, const char* name);
void write_text(hid_t object, const char* name, const std::string& text);
std::string read_text(hid_t object, const char* name);
void write_texts(hid_t object, const char* name, const std::vector<std::string>& texts);
std::vector<std::string> read_texts(hid_t object, const char* name);

struct Written {
  uint64_t checksum = 0;
  // Of its bytes in the file, if it has any.
  uint64_t offset = 0;
};

// A contiguous dataset of `bytes` as they are, with their checksum in the attribute `xxh3`.
Written write_dataset(hid_t group, const std::string& name, hid_t type, const Shape& shape,
                      std::span<const std::byte> bytes);
bool has_checksum(hid_t dataset);
uint64_t stored_checksum(hid_t dataset);
// Throws unless `bytes` are those that write_dataset was given.
void verify_checksum(hid_t dataset, std::span<const std::byte> bytes);

}  // namespace lockstep::h5
