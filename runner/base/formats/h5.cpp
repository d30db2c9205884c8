#include "formats/h5.h"

#include <algorithm>
#include <charconv>
#include <future>
#include <system_error>

#include "core/checksum.h"

namespace lockstep::h5 {
namespace {

constexpr const char* kChecksum = "xxh3";

Handle file_access() {
  // A file whose close failed on a full disk stays half open, and HDF5's exit handler crashes on it.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  // Locks fail on some NFS and Lustre mounts, and no file has a reader while it has a writer.
  check(H5Pset_file_locking(*access, false, true));
  // Tensors are read and written whole, so the sieve buffer would only add a copy.
  check(H5Pset_sieve_buf_size(*access, 0));
  return access;
}

// Creation properties without timestamps, so that equal runs write equal files.
Handle properties_without_times(hid_t kind) {
  Handle properties(H5Pcreate(kind));
  check(H5Pset_obj_track_times(*properties, false));
  return properties;
}

void write_attribute(hid_t object, const char* name, hid_t type, const Shape& shape, const void* data) {
  Handle attribute(H5Acreate2(object, name, type, *make_space(shape), H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(*attribute, type, data));
  attribute.close();
}

size_t value_count(hid_t attribute) {
  return static_cast<size_t>(check(H5Sget_simple_extent_npoints(*Handle(H5Aget_space(attribute)))));
}

[[noreturn]] void throw_malformed(const char* attribute) {
  throw Error(std::string("the attribute '") + attribute + "' is malformed");
}

}  // namespace

void throw_last_error() {
  std::string innermost;
  const auto keep = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep, &innermost);
  // errno may have been overwritten by now, but HDF5's file driver records it in the message.
  constexpr std::string_view kErrno = "errno = ";
  if (const size_t at = innermost.rfind(kErrno); at != std::string::npos) {
    int code = 0;
    std::from_chars(innermost.data() + at + kErrno.size(), innermost.data() + innermost.size(), code);
    if (code != 0) throw std::system_error(code, std::generic_category());
  }
  if (innermost.starts_with("truncated file")) throw Error("the file is cut short");
  if (innermost.starts_with("file signature not found")) throw Error("it is not an HDF5 file");
  if (innermost.starts_with("incorrect metadata checksum")) throw Error("the file is damaged");
  throw Error(innermost.empty() ? "HDF5 gave no cause" : innermost);
}

Handle create_file(const std::filesystem::path& file) {
  const Handle access = file_access();
  // The 1.8 format has checksums on its metadata and attributes of any size, and every library reads it.
  check(H5Pset_libver_bounds(*access, H5F_LIBVER_V18, H5F_LIBVER_V18));
  // Aligns large tensors, so that a reader can map them without a copy.
  check(H5Pset_alignment(*access, 1U << 16U, 64));
  return Handle(H5Fcreate(file.c_str(), H5F_ACC_TRUNC, *properties_without_times(H5P_FILE_CREATE), *access));
}

Handle open_file(const std::filesystem::path& file) {
  return Handle(H5Fopen(file.c_str(), H5F_ACC_RDONLY, *file_access()));
}

Handle create_group(hid_t parent, const std::string& name) {
  static const hid_t properties = properties_without_times(H5P_GROUP_CREATE).release();
  return Handle(H5Gcreate2(parent, name.c_str(), H5P_DEFAULT, properties, H5P_DEFAULT));
}

bool has_link(hid_t group, const std::string& name) {
  return check(H5Lexists(group, name.c_str(), H5P_DEFAULT)) > 0;
}

// HDF5 treats a missing parent as an error, so this checks each link in turn.
bool has_path(hid_t file, const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (!has_link(file, path.substr(0, end))) return false;
  }
  return true;
}

std::vector<std::string> link_names(hid_t group) {
  std::vector<std::string> names;
  const auto keep = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, keep, &names));
  return names;
}

Handle make_space(const Shape& shape) {
  if (shape.empty()) return Handle(H5Screate(H5S_SCALAR));
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  return Handle(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
}

Shape shape_of(hid_t space) {
  if (H5Sget_simple_extent_type(space) == H5S_NULL) throw Error("it has no shape");
  std::vector<hsize_t> extents(check(H5Sget_simple_extent_ndims(space)));
  check(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
  return {extents.begin(), extents.end()};
}

Handle text_type(size_t width) {
  Handle type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(*type, width));
  check(H5Tset_strpad(*type, H5T_STR_NULLPAD));
  check(H5Tset_cset(*type, H5T_CSET_UTF8));
  return type;
}

std::string unpadded(std::string_view field) {
  return std::string(field.substr(0, field.find_last_not_of('\0') + 1));
}

bool has_attribute(hid_t object, const char* name) { return check(H5Aexists(object, name)) > 0; }

void write_number(hid_t object, const char* name, uint64_t value) {
  write_attribute(object, name, H5T_NATIVE_UINT64, {}, &value);
}

uint64_t read_number(hid_t object, const char* name) {
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (value_count(*attribute) != 1) throw_malformed(name);
  uint64_t value = 0;
  check(H5Aread(*attribute, H5T_NATIVE_UINT64, &value));
  return value;
}

void write_text(hid_t object, const char* name, const std::string& text) {
  write_attribute(object, name, *text_type(std::max<size_t>(text.size(), 1)), {}, text.c_str());
}

std::string read_text(hid_t object, const char* name) {
  const std::vector<std::string> texts = read_texts(object, name);
  if (texts.size() != 1) throw_malformed(name);
  return texts.front();
}

void write_texts(hid_t object, const char* name, const std::vector<std::string>& texts) {
  size_t width = 1;
  for (const std::string& text : texts) width = std::max(width, text.size());
  std::string fields;
  for (const std::string& text : texts) fields.append(text).append(width - text.size(), '\0');
  write_attribute(object, name, *text_type(width), {std::ssize(texts)}, fields.data());
}

std::vector<std::string> read_texts(hid_t object, const char* name) {
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(*attribute));
  if (H5Tget_class(*type) != H5T_STRING || H5Tis_variable_str(*type) != 0) throw_malformed(name);
  const size_t width = H5Tget_size(*type);
  std::string fields(value_count(*attribute) * width, '\0');
  check(H5Aread(*attribute, *type, fields.data()));
  std::vector<std::string> texts;
  for (size_t at = 0; at < fields.size(); at += width) {
    texts.push_back(unpadded(std::string_view(fields).substr(at, width)));
  }
  return texts;
}

WrittenDataset write_dataset(hid_t group, const std::string& name, hid_t type, const Shape& shape,
                             std::span<const std::byte> bytes) {
  static const hid_t properties = properties_without_times(H5P_DATASET_CREATE).release();
  // Hashing and writing each fetch a large tensor from memory, so they run in parallel.
  constexpr size_t kMinBytesForThread = size_t{8} << 20U;
  const auto when =
      bytes.size() < kMinBytesForThread ? std::launch::deferred : std::launch::async | std::launch::deferred;
  std::future<uint64_t> hash = std::async(when, checksum, bytes);
  Handle dataset(
      H5Dcreate2(group, name.c_str(), type, *make_space(shape), H5P_DEFAULT, properties, H5P_DEFAULT));
  if (!bytes.empty()) check(H5Dwrite(*dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  const WrittenDataset written{hash.get(), bytes.empty() ? 0 : H5Dget_offset(*dataset)};
  write_number(*dataset, kChecksum, written.checksum);
  dataset.close();
  return written;
}

bool has_checksum(hid_t dataset) { return has_attribute(dataset, kChecksum); }

uint64_t stored_checksum(hid_t dataset) { return read_number(dataset, kChecksum); }

void verify_checksum(hid_t dataset, std::span<const std::byte> bytes) {
  if (stored_checksum(dataset) != checksum(bytes)) {
    throw Error("it is damaged (its checksum does not match)");
  }
}

}  // namespace lockstep::h5
