#include "inputs/input_file.h"

#include <fmt/format.h>

#include "core/suggestions.h"
#include "formats/hdf5_dataset.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "os/mapped_file.h"

namespace lockstep {
namespace {

StoredTensor from_safetensors(const MappedFile& file, const std::string& key) {
  const StoredTensors tensors = open_safetensors(file.path());
  if (key.empty() && tensors.size() == 1) return tensors.begin()->second;
  if (const auto found = tensors.find(key); found != tensors.end()) return found->second;
  if (tensors.empty()) file.fail("holds no tensor");
  std::vector<std::string> names;
  for (const auto& entry : tensors) names.push_back(entry.first);
  if (key.empty())
    file.fail(fmt::format("holds several tensors ({}); choose one with `key`", first_few(names)));
  file.fail(fmt::format("has no tensor '{}'{}", key, short_suggestion(key, names, "it holds")));
}

StoredTensor open_by_format(const generator::File& source) {
  const MappedFile file(source.path);
  const std::filesystem::path extension = source.path.extension();
  if (extension == ".safetensors") return from_safetensors(file, source.key);
  if (extension == ".npy") {
    if (!source.key.empty()) file.fail("a .npy file holds one array, so it takes no `key`");
    return open_npy(source.path);
  }
  if (extension == ".h5" || extension == ".hdf5" || file.contents().starts_with("\x89HDF")) {
    if (source.key.empty()) file.fail("an HDF5 file needs a `key`, the path of a dataset");
    return {source.path, read_hdf5_dataset(source.path, source.key)};
  }
  file.fail("inputs are read from .safetensors, .npy and HDF5 files only");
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
