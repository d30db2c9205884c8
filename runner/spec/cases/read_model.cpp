#include <fmt/format.h>

#include <algorithm>

#include "cases/pipeline.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

// The entries of the sections that a preset can override.
struct SectionEntries {
  std::vector<const Node*> config;
  std::vector<const Node*> dims;
  std::vector<const Node*> inputs;
  std::string input_function;
  Stress stress;
  // The settings that other keys of the model imply.
  Config implied_config;
  // False if an error may have hidden some entries.
  bool dims_complete = true;
  bool inputs_complete = true;
};

// Each entry replaces the earlier entry of the same name. Returns false if the section is unreadable.
bool overlay(Reader& reader, const Node* section, std::vector<const Node*>& entries) {
  const size_t before = reader.failures();
  for (const Node& entry : reader.entries(section)) {
    const auto found = std::ranges::find(entries, entry.key, &Node::key);
    (found == entries.end() ? entries.emplace_back() : *found) = &entry;
  }
  return reader.failures() == before;
}

void overlay_dims_and_inputs(Reader& reader, const Fields& fields, SectionEntries& sections) {
  sections.dims_complete &=
      overlay(reader, fields.get("dims"), sections.dims) && !fields.may_be_misspelled("dims");
  const Node* inputs = fields.get("inputs");
  if (inputs != nullptr && inputs->is_scalar() && inputs->text.find(':') != std::string::npos) {
    sections.input_function = read_target(reader, inputs);
    sections.inputs.clear();
    sections.inputs_complete = false;
  } else if (inputs != nullptr && !sections.input_function.empty()) {
    reader.fail(
        inputs->key_at,
        "the case's inputs come from a function, so a preset can replace them only with another function");
  } else {
    sections.inputs_complete &=
        overlay(reader, inputs, sections.inputs) && !fields.may_be_misspelled("inputs");
  }
}

void overlay_stress(Reader& reader, const Node* node, const ModelSpec& model, Stress& stress) {
  const Fields fields(reader, node, "'stress'", {"nan_fill", "input_scale", "weight_scale"});
  if (const auto fills = reader.boolean(fields.get("nan_fill"))) stress.nan_fill = fills;
  for (const auto& [key, scale] :
       {std::pair{"input_scale", &stress.input_scale}, std::pair{"weight_scale", &stress.weight_scale}}) {
    const Node* given = fields.get(key);
    if (given != nullptr && model.is_script()) {
      reader.fail(
          given->key_at,
          in_quotes(key) + " does not apply to a command: the script makes its own inputs and weights");
    } else if (given != nullptr) {
      *scale = reader.number(given, "a number above 0", [](double value) { return value > 0; });
    }
  }
}

// A script makes its own model and inputs, so only `stress` is left for a preset.
void read_script_presets(Reader& reader, const Node* presets, const Stress& stress, Case& result) {
  std::map<std::string, Preset> all{{kDefaultPreset, {.stress = stress}}};
  for (const Node& entry : reader.entries(presets)) {
    reader.check_name(entry.key_at.location(), "a preset", entry.key, ",=");
    const Fields fields(reader, &entry, "preset " + in_quotes(entry.key) + " of a command", {"stress"});
    overlay_stress(reader, fields.get("stress"), result.model, all[entry.key].stress = stress);
  }
  std::erase_if(
      all, [&](const auto& entry) { return std::ranges::count(result.matrix.presets, entry.first) == 0; });
  result.presets = std::move(all);
}

SectionEntries with_preset(Reader& reader, SectionEntries sections, const Node& entry,
                           const ModelSpec& tested_model) {
  reader.check_name(entry.key_at.location(), "a preset", entry.key, ",=");
  const std::string section = "preset " + in_quotes(entry.key);
  const Fields fields(reader, &entry, section, {"model", "config", "dims", "inputs", "stress"});
  const Fields model(reader, fields.get("model"), "the model of " + section, {"config"});
  if (const Node* config = fields.get("config"); config != nullptr && fields.get("model") != nullptr) {
    reader.fail(config->key_at, "'config' is short for 'model.config'; give only one of them");
  }
  overlay(reader, model.get("config"), sections.config);
  overlay(reader, fields.get("config"), sections.config);
  overlay_dims_and_inputs(reader, fields, sections);
  overlay_stress(reader, fields.get("stress"), tested_model, sections.stress);
  return sections;
}

Fields model_fields(Reader& reader, const Node* node, const std::string& section) {
  return {reader, node, section, joined({"family", "config", "weights", "weights_prefix"}, python_keys())};
}

void read_weights_prefix(Reader& reader, const Fields& fields, ModelSpec& model) {
  const Node* node = fields.get("weights_prefix");
  // It is ignored without a checkpoint, so that `--set model.weights=random` works.
  if (const auto text = reader.text(node)) model.weights_prefix = {*text, node->at.location()};
}

// Reads the keys that say what the model is: a family, a Python class or a script.
void overlay_kind(Reader& reader, const Node* node, const Fields& fields, const Scope& layout_axes,
                  ModelSpec& model) {
  const Node* family = fields.get("family");
  if (family != nullptr) {
    model.family = {reader.text(family).value_or(""), family->at.location()};
    model.python.reset();
  } else if (fields.get("pipeline") != nullptr) {
    model.python = PythonSpec{.model = kAnyPipeline};
  } else if (fields.get("python") != nullptr || (fields.get("command") != nullptr && !model.is_script())) {
    model.python.emplace();
  }
  if (!model.python) return;
  read_python(reader, fields, layout_axes, *model.python);
  if (node != nullptr && node->is_mapping() && (model.is_script() || fields.get("command") != nullptr)) {
    read_command(reader, *node, layout_axes, *model.python);
    model.own_weights = true;
  } else if (const Node* folder = fields.get("folder")) {
    reader.fail(folder->key_at, "'folder' needs 'command'");
  }
}

// Overrides `model` with every key of `node` except `config`.
void overlay_model(Reader& reader, const Node* node, const Fields& fields, const Scope& layout_axes,
                   ModelSpec& model) {
  Names kinds{"family", fields.get("python") != nullptr ? "python" : "pipeline", "command"};
  std::erase_if(kinds, [&](const std::string& key) { return fields.get(key) == nullptr; });
  if (kinds.size() > 1) {
    reader.fail(fields.get(kinds[1])->key_at, fmt::format("'{}' can't go with '{}'", kinds[1], kinds[0]));
    return;
  }
  overlay_kind(reader, node, fields, layout_axes, model);
  if (model.is_script()) return;
  const bool is_built_in = !model.is_python() && !model.family.value.empty();
  for (const std::string& key : python_keys()) {
    if (const Node* node = fields.get(key); node != nullptr && is_built_in)
      reader.fail(node->key_at, in_quotes(key) + " needs a Python model");
  }

  const Node* weights = fields.get("weights");
  if (weights != nullptr) {
    model.checkpoint.reset();
    model.weights_prefix = {};
    model.own_weights = weights->text == "own";
  }
  if (weights != nullptr && weights->text != "random" && !model.own_weights) {
    if (const auto path = reader.path(weights)) model.checkpoint = {*path, weights->at.location()};
  }
  read_weights_prefix(reader, fields, model);
  if (model.own_weights && is_built_in)
    reader.fail(weights == nullptr ? model.where : weights->at.location(),
                "'weights: own' needs a Python model");
}

ModelSpec read_model(Reader& reader, const Node* node, const Scope& layout_axes, SectionEntries& sections) {
  const Fields fields = model_fields(reader, node, "'model'");
  ModelSpec model;
  if (node != nullptr) model.where = node->key_at.location();
  const auto is_absent = [&](const char* key) {
    return fields.get(key) == nullptr && !fields.may_be_misspelled(key);
  };
  if (is_absent("python") && is_absent("pipeline") && is_absent("command")) fields.require("family");
  model.own_weights = loads_pipeline(fields);
  overlay_model(reader, node, fields, layout_axes, model);
  sections.implied_config = read_pipeline_source(reader, fields, model);
  overlay(reader, fields.get("config"), sections.config);
  return model;
}

Config read_config(Reader& reader, const std::vector<const Node*>& entries, const ModelSpec& model) {
  Config config;
  // No built-in family has a setting that is a string of digits, so for them a quoted number is a number.
  for (const Node* entry : entries)
    config[entry->key] = {reader.json(*entry, !model.is_python()), entry->key_at.location()};
  return config;
}

Preset read_preset(Reader& reader, const ModelSpec& model, const SectionEntries& sections, const Node* inputs,
                   int64_t largest_batch) {
  Preset preset{.config = read_config(reader, sections.config, model),
                .input_function = sections.input_function,
                .stress = sections.stress};
  preset.config.insert(sections.implied_config.begin(), sections.implied_config.end());
  const Dims dims = read_dims(reader, sections.dims, sections.dims_complete);
  preset.dims = dims.valid;
  preset.inputs = read_inputs(reader, sections.inputs, dims, largest_batch);
  if (inputs != nullptr) preset.inputs_where = inputs->key_at.location();
  return preset;
}

// A prompt, or a list of prompts, is passed unchanged whatever the batch.
std::string per_sample_hint(const Preset& preset) {
  for (const InputSpec& input : preset.inputs) {
    const auto* plain = std::get_if<PlainSpec>(&input.kind);
    if (plain != nullptr && input.name.ends_with("prompt"))
      return fmt::format("; for one prompt for each sample, write '{}: {{per_sample: [...]}}'", input.name);
  }
  return "";
}

FuseRules read_fuse_rules(Reader& reader, const Node* node) {
  FuseRules rules;
  Names seen;
  for (const Node& entry : reader.entries(node)) {
    if (items_of(&entry).size() < 2 || entry.key.empty()) {
      reader.reject(entry, "a list of two or more of the reference's modules");
      continue;
    }
    for (const std::string& part : rules.emplace_back(FuseRule{entry.key, reader.texts(&entry)}).parts) {
      if (std::ranges::count(part, '*') != std::ranges::count(entry.key, '*'))
        reader.fail(entry.at,
                    fmt::format("{} must have as many '*' as {}", in_quotes(part), in_quotes(entry.key)));
      if (std::ranges::count(seen, part) > 0)
        reader.fail(entry.at, fmt::format("{} is fused twice; add its parent's name to tell them apart",
                                          in_quotes(part)));
      seen.push_back(part);
    }
  }
  return rules;
}

}  // namespace

Scope preset_names(const Fields& top) {
  const Node* presets = top.get("presets");
  Scope scope{{kDefaultPreset},
              presets == nullptr ? !top.may_be_misspelled("presets") : presets->is_mapping()};
  if (presets == nullptr || !presets->is_mapping()) return scope;
  for (const Node& entry : presets->children) {
    if (entry.key != kDefaultPreset) scope.names.push_back(entry.key);
  }
  return scope;
}

void read_reference_model(Reader& reader, const Fields& fields, const ModelSpec& tested_model,
                          const Scope& layout_axes, ReferenceSpec& reference) {
  const Node* node = fields.get("model");
  const Node* rename = fields.get("rename");
  const Node* fuse = fields.get("fuse");
  if (node == nullptr) {
    for (const Node* each : {rename, fuse}) {
      if (each != nullptr && !fields.may_be_misspelled("model"))
        reader.fail(each->key_at, fmt::format("'{}' needs 'model'", each->key));
    }
    return;
  }
  const Fields own = model_fields(reader, node, "the reference's model");
  ModelSpec& model = reference.model.emplace(tested_model);
  model.where = node->key_at.location();
  overlay_model(reader, node, own, layout_axes, model);
  if (model.is_script() != tested_model.is_script())
    reader.fail(node->key_at, "the model and its reference must both have a 'command', or neither");
  std::vector<const Node*> entries;
  overlay(reader, own.get("config"), entries);
  reference.config = read_config(reader, entries, model);
  reference.config.merge(read_pipeline_source(reader, own, model));
  model.rename_taps = read_renames(reader, rename);
  model.fuse = read_fuse_rules(reader, fuse);
  if (!model.fuse.empty() && (!model.is_python() || !tested_model.is_python() || model.is_script()))
    reader.fail(fuse->key_at, "'fuse' needs a Python model on both sides");
  // If the reference has its own checkpoint, that already uses the reference's weight names.
  if (own.get("weights") == nullptr || !model.checkpoint) model.rename = model.rename_taps;
}

void read_model_and_presets(Reader& reader, const Fields& top, const Scope& layout_axes, Case& result) {
  SectionEntries base;
  result.model = read_model(reader, top.require("model"), layout_axes, base);
  overlay_stress(reader, top.get("stress"), result.model, base.stress);
  if (result.model.is_script()) {
    read_script_presets(reader, top.get("presets"), base.stress, result);
    return;
  }
  const Node* inputs = top.require("inputs");
  overlay_dims_and_inputs(reader, top, base);

  std::map<std::string, SectionEntries> all;
  for (const Node& entry : reader.entries(top.get("presets")))
    all[entry.key] = with_preset(reader, base, entry, result.model);
  // A case without presets uses the default preset, even if an error has left the matrix's preset axis empty.
  const Node* matrix = top.get("matrix");
  const bool has_no_presets = all.empty() && (matrix == nullptr || matrix->find("preset") == nullptr);
  const auto is_used = [&](const std::string& name) {
    return has_no_presets || std::ranges::count(result.matrix.presets, name) > 0;
  };
  // The top-level sections may be incomplete if only named presets run.
  if (all.empty() || is_used(kDefaultPreset)) all.emplace(kDefaultPreset, base);

  const int64_t largest_batch = largest_batch_of(result.matrix);
  for (const auto& [name, sections] : all) {
    const size_t before = reader.failures();
    Preset preset = read_preset(reader, result.model, sections, inputs, largest_batch);
    if (!is_used(name)) continue;
    if (inputs != nullptr && sections.inputs_complete && reader.failures() == before) {
      const std::string preset_note = name == kDefaultPreset ? "" : " of preset " + in_quotes(name);
      if (preset.inputs.empty()) {
        reader.fail(inputs->key_at, "'inputs' is empty");
      } else if (largest_batch > 1 && std::ranges::none_of(preset.inputs, is_batched)) {
        reader.fail(inputs->key_at,
                    fmt::format("the matrix has batch {}, but no input{} has 'batch' in its shape{}",
                                largest_batch, preset_note, per_sample_hint(preset)));
      }
    }
    result.presets[name] = std::move(preset);
  }
}

}  // namespace lockstep
