#include "formats/tensor_file.h"

#include <memory>

#include "formats/file_format.h"
#include "formats/npy.h"
#include "formats/npz.h"

namespace lockstep {
namespace {

std::vector<NamedTensor> named(const StoredTensors& tensors) {
  std::vector<NamedTensor> listed;
  for (const auto& entry : tensors)
    listed.push_back({entry.first, [tensor = entry.second] { return tensor; }});
  return listed;
}

std::vector<NamedTensor> list_npz(const std::filesystem::path& path) {
  const auto archive = std::make_shared<const NpzFile>(path);
  std::vector<NamedTensor> listed;
  for (const std::string& name : archive->names())
    listed.push_back({name, [archive, name] { return archive->open(name); }});
  return listed;
}

std::vector<NamedTensor> list_torch(const TorchFile& file) {
  std::vector<NamedTensor> listed = named(file.tensors);
  for (const auto& entry : file.unreadable)
    listed.push_back({entry.first, [error = entry.second]() -> StoredTensor { throw InputError(error); }});
  return listed;
}

}  // namespace

std::vector<NamedTensor> list_tensors(const MappedFile& file, const TorchPython& python) {
  switch (format_of(file)) {
    case FileFormat::safetensors:
      return named(open_safetensors(file.path()));
    case FileFormat::torch:
      return list_torch(open_torch_file(file.path(), python));
    case FileFormat::npy:
      return named({{"tensor", open_npy(file.path())}});
    case FileFormat::npz:
      return list_npz(file.path());
    case FileFormat::hdf5:
    case FileFormat::unknown:
      break;
  }
  file.fail("not a safetensors, PyTorch, .npy, .npz or HDF5 file");
}

}  // namespace lockstep
