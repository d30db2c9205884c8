#include <fmt/format.h>

#include <algorithm>

#include "cases/sections.h"

namespace lockstep {
namespace {

// The entries of the three sections that a preset can override.
struct Layers {
  std::vector<const Node*> config;
  std::vector<const Node*> dims;
  std::vector<const Node*> inputs;
  std::string input_function;
  // False after a mistake that may have hidden some.
  bool config_complete = true;
  bool dims_complete = true;
  bool inputs_complete = true;
};

// An entry replaces the whole entry of its name. Returns whether the section could be read.
bool overlay(Reader& reader, const Node* section, std::vector<const Node*>& entries) {
  const size_t before = reader.failures();
  for (const Node& entry : reader.entries(section)) {
    const auto found = std::ranges::find(entries, entry.key, &Node::key);
    (found == entries.end() ? entries.emplace_back() : *found) = &entry;
  }
  return reader.failures() == before;
}

void overlay_dims_and_inputs(Reader& reader, const Fields& fields, Layers& layers) {
  layers.dims_complete &= overlay(reader, fields.get("dims"), layers.dims) && !fields.in_doubt("dims");
  const Node* inputs = fields.get("inputs");
  if (inputs != nullptr && inputs->is_scalar() && inputs->text.find(':') != std::string::npos) {
    layers.input_function = read_target(reader, inputs);
    layers.inputs.clear();
    layers.inputs_complete = false;
  } else if (inputs != nullptr && !layers.input_function.empty()) {
    reader.fail(inputs->key_at, "the case's inputs come from a function, which only another can replace");
  } else {
    layers.inputs_complete &= overlay(reader, inputs, layers.inputs) && !fields.in_doubt("inputs");
  }
}

Layers with_preset(Reader& reader, Layers layers, const Node& entry) {
  reader.check_name(entry.key_at.location(), "a preset", entry.key, ",=");
  const std::string section = "preset " + in_quotes(entry.key);
  const Fields fields(reader, &entry, section, {"model", "config", "dims", "inputs"});
  const Fields model(reader, fields.get("model"), "the model of " + section, {"config"});
  if (const Node* config = fields.get("config"); config != nullptr && fields.get("model") != nullptr) {
    reader.fail(config->key_at, "'config' is short for 'model.config'; give only one of them");
  }
  layers.config_complete &= overlay(reader, model.get("config"), layers.config) && !model.in_doubt("config");
  layers.config_complete &=
      overlay(reader, fields.get("config"), layers.config) && !fields.in_doubt("config");
  layers.config_complete &= !fields.in_doubt("model");
  overlay_dims_and_inputs(reader, fields, layers);
  return layers;
}

Fields model_fields(Reader& reader, const Node* node, const std::string& section) {
  Names keys{"family", "config", "weights"};
  keys.insert(keys.end(), python_keys().begin(), python_keys().end());
  return {reader, node, section, keys};
}

// Lays all keys but `config` over `model`.
void overlay_model(Reader& reader, const Fields& fields, ModelSpec& model) {
  const Node* family = fields.get("family");
  if (const Node* python = fields.get("python"); python != nullptr && family != nullptr) {
    reader.fail(python->key_at, "'python' can't go with 'family'");
    return;
  }
  if (family != nullptr) {
    model.family = {reader.text(family).value_or(""), family->at.location()};
    model.python.reset();
  } else if (fields.get("python") != nullptr) {
    model.python.emplace();
  }
  if (model.python) read_python(reader, fields, *model.python);
  const bool is_built_in = !model.python && !model.family.value.empty();
  for (const std::string& key : python_keys()) {
    if (const Node* node = fields.get(key); node != nullptr && is_built_in)
      reader.fail(node->key_at, in_quotes(key) + " needs a Python model");
  }

  const Node* weights = fields.get("weights");
  if (weights != nullptr) {
    model.checkpoint.reset();
    model.own_weights = weights->text == "own";
  }
  if (weights != nullptr && weights->text != "random" && !model.own_weights) {
    if (const auto path = reader.path(weights)) model.checkpoint = {*path, weights->at.location()};
  }
  if (model.own_weights && is_built_in)
    reader.fail(weights == nullptr ? model.where : weights->at.location(),
                "'weights: own' needs a Python model");
}

ModelSpec read_model(Reader& reader, const Node* node, Layers& layers) {
  const Fields fields = model_fields(reader, node, "'model'");
  ModelSpec model;
  if (node != nullptr) model.where = node->key_at.location();
  if (fields.get("python") == nullptr && !fields.in_doubt("python")) fields.require("family");
  const size_t before = reader.failures();
  overlay_model(reader, fields, model);
  // A checkpoint that could not be named might have supplied any setting.
  layers.config_complete = reader.failures() == before && !fields.in_doubt("weights");
  layers.config_complete &=
      overlay(reader, fields.get("config"), layers.config) && !fields.in_doubt("config");
  return model;
}

Config read_config(Reader& reader, const std::vector<const Node*>& entries, const ModelSpec& model,
                   Unread& unread) {
  Config config;
  for (const Node* entry : entries) {
    const size_t before = reader.failures();
    // No built-in family has a setting that is a string of digits, so there a quoted number is a number.
    Json value = reader.json(*entry, !model.python);
    if (reader.failures() == before) {
      config[entry->key] = {std::move(value), entry->key_at.location()};
    } else {
      unread.names.insert(entry->key);
    }
  }
  return config;
}

Preset read_preset(Reader& reader, const ModelSpec& model, const Layers& layers, const Node* inputs,
                   int64_t largest_batch, Doubts::Sections& unread) {
  unread.config.others = !layers.config_complete;
  unread.inputs.others = inputs == nullptr || !layers.inputs_complete || layers.inputs.empty();
  Preset preset{.config = read_config(reader, layers.config, model, unread.config),
                .input_function = layers.input_function};
  const Dims dims = read_dims(reader, layers.dims, layers.dims_complete);
  preset.dims = dims.sound;
  preset.inputs = read_inputs(reader, layers.inputs, dims, largest_batch, unread.inputs);
  if (inputs != nullptr) preset.inputs_where = inputs->key_at.location();
  return preset;
}

}  // namespace

Scope preset_names(const Fields& top) {
  const Node* presets = top.get("presets");
  Scope scope{{kDefaultPreset}, presets == nullptr ? !top.in_doubt("presets") : presets->is_mapping()};
  if (presets == nullptr || !presets->is_mapping()) return scope;
  for (const Node& entry : presets->children) {
    if (entry.key != kDefaultPreset) scope.names.push_back(entry.key);
  }
  return scope;
}

void read_reference_model(Reader& reader, const Fields& fields, const ModelSpec& subject,
                          ReferenceSpec& reference) {
  const Node* node = fields.get("model");
  const Node* rename = fields.get("rename");
  if (node == nullptr) {
    if (rename != nullptr && !fields.in_doubt("model")) reader.fail(rename->key_at, "'rename' needs 'model'");
    return;
  }
  const Fields own = model_fields(reader, node, "the reference's model");
  ModelSpec& model = reference.model.emplace(subject);
  model.where = node->key_at.location();
  overlay_model(reader, own, model);
  std::vector<const Node*> entries;
  overlay(reader, own.get("config"), entries);
  Unread unread;
  reference.config = read_config(reader, entries, model, unread);
  model.rename_taps = read_renames(reader, rename);
  // A checkpoint of the reference's own has the reference's names.
  if (own.get("weights") == nullptr || !model.checkpoint) model.rename = model.rename_taps;
}

void read_model_and_presets(Reader& reader, const Fields& top, Case& result) {
  Layers base;
  result.model = read_model(reader, top.require("model"), base);
  const Node* inputs = top.require("inputs");
  overlay_dims_and_inputs(reader, top, base);

  std::map<std::string, Layers> all;
  for (const Node& entry : reader.entries(top.get("presets")))
    all[entry.key] = with_preset(reader, base, entry);
  // Without any presets, the default is used even if a mistake in the matrix has left its axis empty.
  const Node* matrix = top.get("matrix");
  const bool has_no_presets = all.empty() && (matrix == nullptr || matrix->find("preset") == nullptr);
  const auto is_used = [&](const std::string& name) {
    return has_no_presets || std::ranges::count(result.matrix.presets, name) > 0;
  };
  // The sections as they stand need not make a whole case if only presets run.
  if (all.empty() || is_used(kDefaultPreset)) all.emplace(kDefaultPreset, base);

  const int64_t largest_batch = largest_batch_of(result.matrix);
  for (const auto& [name, layers] : all) {
    const size_t before = reader.failures();
    Preset preset =
        read_preset(reader, result.model, layers, inputs, largest_batch, reader.doubts().presets[name]);
    if (!is_used(name)) continue;
    if (inputs != nullptr && layers.inputs_complete && reader.failures() == before) {
      const std::string whose = name == kDefaultPreset ? "" : " of preset " + in_quotes(name);
      if (preset.inputs.empty()) {
        reader.fail(inputs->key_at, "'inputs' is empty");
      } else if (largest_batch > 1 && std::ranges::none_of(preset.inputs, is_batched)) {
        reader.fail(inputs->key_at,
                    fmt::format("the matrix has batch {}, but no input{} has 'batch' in its shape",
                                largest_batch, whose));
      }
    }
    result.presets[name] = std::move(preset);
  }
}

}  // namespace lockstep
