#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/torch_file.h"
#include "os/mapped_file.h"

namespace lockstep {

struct NamedTensor {
  std::string name;
  // Thread-safe. Throws InputError if this tensor is damaged or not supported.
  std::function<StoredTensor()> open;
};

// Lists the tensors of a safetensors, PyTorch, .npy or .npz file. A single tensor without a name is called
// "tensor". Throws InputError.
std::vector<NamedTensor> list_tensors(const MappedFile& file, const TorchPython& python);

}  // namespace lockstep
