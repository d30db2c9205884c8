#include "formats/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "os/mapped_file.h"

namespace lockstep {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionEnd = kMagic.size() + 2;

constexpr std::array<std::pair<std::string_view, DType>, 11> kNpyTypes{{{"b1", DType::boolean},
                                                                        {"u1", DType::uint8},
                                                                        {"i1", DType::int8},
                                                                        {"i2", DType::int16},
                                                                        {"i4", DType::int32},
                                                                        {"i8", DType::int64},
                                                                        {"f2", DType::float16},
                                                                        {"f4", DType::float32},
                                                                        {"f8", DType::float64},
                                                                        {"c8", DType::complex64},
                                                                        {"c16", DType::complex128}}};

struct NpyText {
  std::string_view contents;
  const Location& where;

  [[noreturn]] void fail(const std::string& message) const { throw InputError(where, message); }
};

// Returns the header, a Python dict literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
std::string_view npy_header_of(const NpyText& file) {
  const std::string_view contents = file.contents;
  if (!kMagic.starts_with(contents.substr(0, kMagic.size()))) file.fail("not a .npy file");
  const auto require = [&](uint64_t size) {
    if (contents.size() < size) file.fail("truncated: the file ends inside its header");
  };
  require(kVersionEnd);
  const int version = static_cast<unsigned char>(contents[kMagic.size()]);
  if (version < 1 || version > 3)
    file.fail(fmt::format("version {} of the .npy format is not supported", version));
  const size_t start = kVersionEnd + (version == 1 ? 2 : 4);
  require(start);
  const uint64_t length = little_endian(contents.substr(kVersionEnd, start - kVersionEnd));
  require(start + length);
  return contents.substr(start, length);
}

std::string_view without_leading(std::string_view text, std::string_view letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

// Returns the header from the value of `key` onwards, or "" if the key is missing.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  return at == std::string_view::npos ? "" : without_leading(header.substr(at + key.size()), "'\": ");
}

DType dtype_of(const NpyText& file, std::string_view header) {
  std::string_view descr = value_of(header, "descr");
  if (descr.starts_with('[')) file.fail("holds a structured array, not numbers");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto printable = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (descr.size() < 2 || descr.find_first_of("<>|=") != 0 || !std::ranges::all_of(descr, printable)) {
    file.fail("the header has no valid `descr`");
  }
  if (descr[1] == 'O') file.fail("holds pickled Python objects, not numbers");
  const auto* known =
      std::ranges::find(kNpyTypes, descr.substr(1), &std::pair<std::string_view, DType>::first);
  if (known == kNpyTypes.end()) file.fail(fmt::format("has dtype '{}', which is not supported", descr));
  return known->second;
}

Shape shape_of(const NpyText& file, std::string_view header) {
  std::string_view rest = value_of(header, "shape");
  if (!rest.starts_with('(')) file.fail("the header has no valid `shape`");
  rest.remove_prefix(1);
  Shape shape;
  while (!rest.starts_with(')')) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    if (error != std::errc()) file.fail("the header has no valid `shape`");
    rest = without_leading(rest.substr(end - rest.data()), ", ");
  }
  return shape;
}

}  // namespace

Encoding NpyHeader::encoding() const {
  // In Fortran order, the first axis is the fastest.
  Shape strides(is_fortran ? shape.size() : 0, 1);
  for (size_t axis = 1; axis < strides.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  return {strides, is_big_endian};
}

NpyHeader read_npy_header(std::string_view contents, const Location& where) {
  const NpyText file{contents, where};
  const std::string_view header = npy_header_of(file);
  const DType dtype = dtype_of(file, header);
  const Shape shape = shape_of(file, header);
  const std::string_view fortran = value_of(header, "fortran_order");
  if (!fortran.starts_with("True") && !fortran.starts_with("False"))
    file.fail("the header has no valid `fortran_order`");
  const auto bytes = checked_byte_size(dtype, shape);
  if (!bytes) file.fail("has the impossible shape " + to_string(shape));
  const uint64_t data_start = header.data() + header.size() - contents.data();
  return {dtype,      shape,  fortran.starts_with("True"),
          data_start, *bytes, value_of(header, "descr").starts_with('>')};
}

StoredTensor open_npy(const std::filesystem::path& path) {
  const MappedFile file(path);
  const NpyHeader header = read_npy_header(file.contents(), {path.string()});
  file.require_size(header.data_start + header.bytes);
  return {path, header.dtype, header.shape, file.from(header.data_start), header.encoding()};
}

}  // namespace lockstep
