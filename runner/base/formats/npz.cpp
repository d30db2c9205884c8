#include "formats/npz.h"

#include <fmt/format.h>

#include <cstring>

#include "core/error.h"
#include "formats/npy.h"

namespace lockstep {
namespace {

// `stored` is in Fortran order (first axis fastest), which is how numpy saves a transposed array.
Array to_row_major(const Array& stored) {
  const Shape& shape = stored.shape();
  const size_t width = size_of(stored.dtype());
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  Array rows(stored.dtype(), shape);
  const std::span<std::byte> target = rows.bytes();
  const std::byte* source = stored.bytes().data();
  Shape index(shape.size());
  int64_t from = 0;
  for (size_t to = 0; to < target.size(); to += width) {
    std::memcpy(target.data() + to, source + (from * width), width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return rows;
}

}  // namespace

NpzFile::NpzFile(const std::filesystem::path& path) : archive_(path) {
  constexpr std::string_view kSuffix = ".npy";
  bool has_arrays = false;
  for (size_t index = 0; index < archive_.names().size(); ++index) {
    const std::string& member = archive_.names()[index];
    if (member.ends_with('/')) continue;
    const bool is_array = member.ends_with(kSuffix);
    has_arrays = has_arrays || is_array;
    names_.push_back(member.substr(0, member.size() - (is_array ? kSuffix.size() : 0)));
    if (!member_indices_.emplace(names_.back(), index).second)
      archive_.file().fail(fmt::format("it holds '{}' twice", names_.back()));
  }
  if (!has_arrays && !names_.empty())
    archive_.file().fail(
        "a zip archive without .npy arrays, as torch.save writes; use safetensors or numpy.savez");
}

Array NpzFile::read(const std::string& name) const {
  const Array bytes = archive_.read(member_indices_.at(name));
  const std::string_view contents(bytes.as<const char>().data(), bytes.bytes().size());
  const Location where{fmt::format("{}[{}]", archive_.file().path().string(), name)};
  const NpyHeader header = read_npy_header(contents, where);
  if (header.data_start + header.bytes != contents.size())
    throw InputError(where, "its size does not match its header");
  const Array view(header.dtype, header.shape,
                   {std::make_shared<Array>(bytes), bytes.bytes().data() + header.data_start});
  return StoredTensor(archive_.file().path(), header.is_fortran ? to_row_major(view) : view).view();
}

}  // namespace lockstep
