#include "formats/npz.h"

#include <fmt/format.h>

#include "core/error.h"
#include "formats/npy.h"

namespace lockstep {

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
  if (!has_arrays && !names_.empty()) archive_.file().fail("a zip archive without .npy arrays");
}

StoredTensor NpzFile::open(const std::string& name) const {
  const Array bytes = archive_.read(member_indices_.at(name));
  const std::string_view contents(bytes.as<const char>().data(), bytes.bytes().size());
  const Location where{fmt::format("{}[{}]", archive_.file().path().string(), name)};
  const NpyHeader header = read_npy_header(contents, where);
  if (header.data_start + header.bytes != contents.size())
    throw InputError(where, "its size does not match its header");
  return {archive_.file().path(),
          header.dtype,
          header.shape,
          {std::make_shared<Array>(bytes), bytes.bytes().data() + header.data_start},
          header.encoding()};
}

}  // namespace lockstep
