#include "inputs/case_files.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "cases/pipeline.h"
#include "inputs/checkpoint_files.h"
#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

using Paths = std::set<std::filesystem::path>;

// Adds `file` and, recursively, the modules under `folder` that it imports.
void add_script(const std::filesystem::path& file, const std::filesystem::path& folder, Paths& paths) {
  std::error_code ignored;
  if (!is_regular_file(file, ignored) || !paths.insert(file).second) return;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::ranges::replace(line, ',', ' ');
    std::ranges::replace(line, '.', '/');
    std::istringstream words(line);
    std::string word;
    if (!(words >> word) || (word != "import" && word != "from")) continue;
    std::filesystem::path parent = folder;
    for (bool is_package = word == "from"; words >> word; is_package = false) {
      const std::filesystem::path module =
          word.starts_with('/') ? file.parent_path() / word.substr(1) : parent / word;
      add_script(module.string() + ".py", folder, paths);
      add_script(module / "__init__.py", folder, paths);
      if (is_package) parent = module;
    }
  }
}

void add_target(const std::string& target, Paths& paths) {
  const std::filesystem::path file = source_of(target);
  if (file.is_absolute()) add_script(file, file.parent_path(), paths);
}

// A pipeline's folder has model_index.json, and a folder of files for each component.
void add_pipeline(const Config& config, Paths& paths) {
  const auto source = config.find(kPipelineSource);
  if (source == config.end() || !source->second.value.is_string()) return;
  const std::filesystem::path folder = source->second.value.get<std::string>();
  std::error_code ignored;
  if (!folder.is_absolute() || !exists(folder / "model_index.json", ignored)) return;
  paths.insert(folder / "model_index.json");
  for (const auto& component : std::filesystem::directory_iterator(folder, ignored)) {
    if (component.path().filename().string().starts_with('.')) continue;
    for (const auto& file : std::filesystem::directory_iterator(component.path(), ignored)) {
      if (file.is_regular_file(ignored)) paths.insert(file.path());
    }
  }
}

void add_model(const ModelSpec& model, Paths& paths) {
  if (model.checkpoint) {
    const CheckpointFiles files = find_checkpoint(*model.checkpoint);
    paths.insert(files.shards.begin(), files.shards.end());
    if (files.config) paths.insert(*files.config);
    if (files.index) paths.insert(*files.index);
  }
  if (const auto& python = model.python) {
    for (const std::string& target : {python->model, python->setup, python->parallelize, python->call})
      add_target(target, paths);
    for (const std::string& word : python->command) {
      const std::filesystem::path file = std::filesystem::path(python->folder) / word;
      std::error_code ignored;
      // Any other file may be one that the script writes.
      if (word.ends_with(".py")) add_script(file, file.parent_path(), paths);
      if (word.ends_with(".sh") && is_regular_file(file, ignored)) paths.insert(file);
    }
  }
}

}  // namespace

std::vector<std::filesystem::path> files_read_by(const Case& test_case) {
  Paths paths;
  add_model(test_case.model, paths);
  if (test_case.backward) add_target(test_case.backward->step, paths);
  if (test_case.reference.model) add_model(*test_case.reference.model, paths);
  add_pipeline(test_case.reference.config, paths);
  for (const auto& [name, patch] : test_case.patches) {
    for (const std::string& target : patch.python) add_target(target, paths);
  }
  for (const auto& [name, preset] : test_case.presets) {
    add_target(preset.input_function, paths);
    add_pipeline(preset.config, paths);
    for (const InputSpec* input : tensor_inputs(preset.inputs)) {
      for (const Generator& source : std::get<TensorSpec>(input->kind).generators) {
        if (const auto* file = std::get_if<generator::File>(&source.source)) paths.insert(file->path);
      }
    }
  }
  return {paths.begin(), paths.end()};
}

}  // namespace lockstep
