#include "inputs/input_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/suggestions.h"
#include "formats/file_format.h"
#include "formats/hdf5_dataset.h"
#include "formats/tensor_file.h"

namespace lockstep {
namespace {

StoredTensor choose_tensor(const MappedFile& file, const std::vector<NamedTensor>& tensors,
                           const std::string& key) {
  if (key.empty() && tensors.size() == 1) return tensors.front().open();
  if (const auto found = std::ranges::find(tensors, key, &NamedTensor::name); found != tensors.end())
    return found->open();
  if (tensors.empty()) file.fail("holds no tensor");
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const NamedTensor& tensor : tensors) names.push_back(tensor.name);
  if (key.empty())
    file.fail(fmt::format("holds several tensors ({}); choose one with `key`", first_few(names)));
  file.fail(fmt::format("has no tensor '{}'{}", key, short_suggestion(key, names, "it holds")));
}

StoredTensor open_by_format(const generator::File& source) {
  const MappedFile file(source.path);
  const FileFormat format = format_of(file);
  if (format == FileFormat::hdf5) {
    if (source.key.empty()) file.fail("an HDF5 file needs a `key`, the path of a dataset");
    return {source.path, read_hdf5_dataset(source.path, source.key)};
  }
  if (format == FileFormat::npy && !source.key.empty())
    file.fail("a .npy file holds one array, so it takes no `key`");
  return choose_tensor(file, list_tensors(file, {source.interpreter, source.env}), source.key);
}

}  // namespace

StoredTensor open_input_file(const generator::File& file, const Location& where) {
  try {
    return open_by_format(file);
  } catch (const InputError& error) {
    throw InputError(where, fmt::format("{}: {}", file.path.string(), error.diagnostics().front().message));
  } catch (const std::runtime_error& error) {
    // The HDF5 reader names the file itself.
    throw InputError(where, error.what());
  }
}

}  // namespace lockstep
