#include "subjects/case_files.h"

#include <set>

#include "subjects/checkpoint_files.h"
#include "subjects/tensor_maker.h"

namespace lockstep {

std::vector<std::filesystem::path> files_read_by(const Case& test_case) {
  std::set<std::filesystem::path> paths;
  if (test_case.model.checkpoint) {
    const CheckpointFiles files = find_checkpoint(*test_case.model.checkpoint);
    paths.insert(files.shards.begin(), files.shards.end());
    if (files.config) paths.insert(*files.config);
    if (files.index) paths.insert(*files.index);
  }
  for (const auto& [name, preset] : test_case.presets) {
    for (const InputSpec* input : tensor_inputs(preset.inputs)) {
      for (const Generator& source : std::get<TensorSpec>(input->kind).generators) {
        if (const auto* file = std::get_if<generator::File>(&source.source)) paths.insert(file->path);
      }
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace lockstep
