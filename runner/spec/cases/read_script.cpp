#include <fmt/format.h>

#include <algorithm>

#include "cases/command.h"
#include "cases/paths.h"
#include "cases/sections.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

std::optional<std::string> read_word(Reader& reader, const Node& item, const Scope& layout_axes) {
  if (item.is_mapping() && item.children.size() == 1 && item.children[0].is_null()) {
    reader.fail(item.at,
                fmt::format("put \"{{{}}}\" in quotes, or YAML reads a mapping", item.children[0].key));
    return std::nullopt;
  }
  if (!item.is_scalar()) {
    reader.reject(item, "a list of words");
    return std::nullopt;
  }
  std::string word;
  try {
    word = expand_variables(item.text);
  } catch (const std::invalid_argument& error) {
    reader.fail(item.at, error);
    return std::nullopt;
  }
  reader.edits().texts[&item] = escape_variables(word);
  const Names known = joined({"seed", "dtype", "ranks"}, layout_axes.names);
  for (const std::string& name : placeholders_in(word)) {
    if (!layout_axes.complete || std::ranges::count(known, name) > 0) continue;
    reader.fail(item.at, fmt::format("unknown placeholder '{{{0}}}', whose text is written '{{{{{0}}}}}'{1}",
                                     name, suggestion(name, known)));
  }
  return word;
}

bool starts_ranks(const Names& command) {
  const auto has = [&](size_t index, const Names& words) {
    return index < command.size() &&
           std::ranges::count(words, std::filesystem::path(command[index]).filename().string()) > 0;
  };
  return has(0, {"torchrun", "deepspeed", "mpirun", "mpiexec", "srun"}) ||
         (has(0, {"accelerate"}) && has(1, {"launch"})) ||
         (has(1, {"-m"}) && has(2, {"torch.distributed.run", "torch.distributed.launch"}));
}

void refuse(Reader& reader, const Node* parent, const Names& keys, std::string_view reason) {
  for (const std::string& key : keys) {
    if (const Node* node = parent == nullptr || !parent->is_mapping() ? nullptr : parent->find(key))
      reader.fail(node->key_at, fmt::format("'{}' does not apply to a command: {}", key, reason));
  }
}

// Otherwise the cells would all run the same thing, and pass under different names.
void check_swept(Reader& reader, const Node* matrix, const Case& result, const std::string& axis,
                 size_t values) {
  const auto lacks = [&](const ModelSpec& model) {
    return model.is_script() && !has_placeholder(model.python->command, axis);
  };
  if (values > 1 && (lacks(result.model) || lacks(result.reference.model.value_or(ModelSpec())))) {
    reader.fail(
        matrix->find(axis)->key_at,
        fmt::format("the matrix has several values of '{0}', but the command has no \"{{{0}}}\"", axis));
  }
}

}  // namespace

Names read_words(Reader& reader, const Node* node, const Scope& layout_axes) {
  if (node != nullptr && !node->is_list()) {
    reader.reject(*node, "a list of words, such as [--steps, 4], because no shell splits them");
    return {};
  }
  Names words;
  for (const Node& item : reader.one_or_more(node))
    words.push_back(read_word(reader, item, layout_axes).value_or("?"));
  return words;
}

void read_command(Reader& reader, const Node& model, const Scope& layout_axes, PythonSpec& python) {
  if (const Node* command = model.find("command")) {
    python.command = read_words(reader, command, layout_axes);
    // The model must count as a script after an error too, or its missing inputs would be reported.
    if (python.command.empty()) python.command = {"?"};
    if (python.command.front().empty()) reader.fail(command->at, "the command's first word is empty");
    if (starts_ranks(python.command))
      reader.fail(
          command->at,
          "lockstep starts the ranks itself, so give the command of one rank, such as [python, infer.py]");
  }
  if (const Node* folder = model.find("folder")) {
    python.folder = reader.path(folder).value_or(reader.folder());
    if (std::error_code ignored; !std::filesystem::is_directory(python.folder, ignored))
      reader.fail(folder->at, "there is no folder " + python.folder);
  } else if (python.folder.empty()) {
    python.folder = resolve_path(".", reader.folder()).lexically_normal().parent_path();
    reader.edits().added[&model] = "folder: " + yaml_string(escape_variables(python.folder));
  }
  refuse(reader, &model, {"config", "weights", "weights_prefix", "setup", "parallelize", "call"},
         "the script builds its own model");
}

void finish_script_case(Reader& reader, const Node& root, Case& result) {
  const Node* matrix = root.find("matrix");
  constexpr std::string_view kOwnInputs = "the script makes its own inputs";
  refuse(reader, &root, {"inputs", "dims"}, kOwnInputs);
  if (result.matrix.batches != std::vector<int64_t>{1}) {
    refuse(reader, matrix, {"batch"}, kOwnInputs);
  } else if (result.samples > 1) {
    refuse(reader, &root, {"samples"}, kOwnInputs);
  }
  if (result.matrix.trims != std::vector{false}) refuse(reader, matrix, {"padding"}, kOwnInputs);
  refuse(reader, root.find("backward"), {"step", "inputs"}, "the script runs its own backward");
  check_swept(reader, matrix, result, "seed", result.matrix.seeds.size());
  check_swept(reader, matrix, result, "dtype", result.matrix.dtypes.size());

  const ModelSpec& reference = result.reference_model();
  const bool sets_dtype = has_placeholder(result.model.python->command, "dtype") && reference.python &&
                          has_placeholder(reference.python->command, "dtype");
  for (auto& [name, patch] : result.patches) {
    patch.check.warm_up = false;
    patch.check.float32_twin &= sets_dtype;
    if (!sets_dtype) patch.check.noise = Noise::jitter;
  }
  for (auto& [layout, where] : result.matrix.layouts) layout.is_one_forward = layout.batch_shards() > 1;
}

}  // namespace lockstep
