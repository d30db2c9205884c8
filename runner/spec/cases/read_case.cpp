#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/built_in_patches.h"
#include "cases/limits.h"
#include "cases/sections.h"

namespace lockstep {
namespace {

constexpr int64_t kSchemaVersion = 1;

// Keys may have other meanings in another schema version, so this error stops all reading.
void check_version(const Node& root) {
  Diagnostics errors;
  const Node* node = root.find("schema");
  if (node == nullptr || !node->is_scalar()) return;
  if (const auto version = Reader(errors, {}).integer(node); version && *version != kSchemaVersion) {
    throw InputError(
        node->at.location(),
        fmt::format("schema {} is not supported; this lockstep reads schema {}", *version, kSchemaVersion));
  }
}

std::string read_name(Reader& reader, const Node* node, const std::filesystem::path& file) {
  if (node == nullptr) {
    std::string name = file == kStandardInput ? "case" : file.stem().string();
    reader.check_name({file.string()}, "a case (give it a 'name')", name, "");
    return name;
  }
  const auto name = reader.text(node);
  if (name) reader.check_name(node->at.location(), "a case", *name, "");
  return name.value_or("");
}

int64_t read_samples(Reader& reader, const Node* node, const Matrix& matrix, const Matrix& as_written) {
  const int64_t batch = largest_batch_of(matrix);
  const auto samples = reader.integer(node, 1, limits::kSamples);
  if (samples && *samples < batch) {
    reader.fail(node->at, fmt::format("'samples' is {}, too few to fill a batch of {}", *samples, batch));
  }
  // Narrowing the matrix with --set must not change the samples that a combination runs.
  return samples.value_or(std::max(batch, largest_batch_of(as_written)));
}

TapSelection read_taps(Reader& reader, const Node* node) {
  if (node == nullptr || node->text == "all") return {};
  if (node->text == "blocks") return {TapSelection::Kind::blocks};
  if (!node->is_list()) reader.reject(*node, "all, blocks or a list of globs");
  return {TapSelection::Kind::globs, node->is_list() ? reader.texts(node) : Names()};
}

Store read_store(Reader& reader, const Node* node) {
  const auto choice = reader.choice(node, "store", {{"auto", "all", "failures", "none"}});
  if (choice == "all") return Store::all;
  if (choice == "failures") return Store::failures;
  return choice == "none" ? Store::none : Store::automatic;
}

Numerics read_numerics(Reader& reader, const Node* node) {
  const Fields fields(reader, node, "'numerics'", {"tf32", "deterministic", "attention", "threads"});
  Numerics numerics;
  numerics.tf32 = reader.boolean(fields.get("tf32")).value_or(numerics.tf32);
  numerics.deterministic = reader.boolean(fields.get("deterministic")).value_or(numerics.deterministic);
  if (reader.choice(fields.get("attention"), "attention", {{"auto", "math"}}) == "math") {
    numerics.attention = Numerics::Attention::math;
  }
  numerics.threads =
      static_cast<int>(reader.integer(fields.get("threads"), 1, limits::kThreads).value_or(numerics.threads));
  return numerics;
}

ReferenceSpec read_reference(Reader& reader, const Node* node, const ModelSpec& tested_model,
                             const AxisNames& names, std::map<std::string, Patch>& patches) {
  const size_t before = reader.failures();
  const Fields fields(reader, node, "'reference'", {"model", "rename", "fuse", "patch", "layout", "device"});
  ReferenceSpec reference;
  if (const Node* layout = fields.get("layout")) {
    reference.layout = {read_layout(reader, *layout, names.layout_axes).value_or(Layout()),
                        layout->at.location()};
    if (reference.layout.value.batch_shards() > 1) {
      reader.fail(layout->at, fmt::format("the reference runs one sample at a time, so it can't use '{}'",
                                          reference.layout.value.degree("dp") > 1 ? "dp" : "fsdp"));
    }
  }
  const Node* patch = fields.get("patch");
  reference.patch = reader.choice(patch, "patch", names.patches).value_or(kNoPatch);
  if (patch != nullptr && reader.failures() == before) {
    patches[reference.patch].where = patch->at.location();
    if (const LayoutAxis* axis = missing_axis(patches[reference.patch], reference.layout.value)) {
      reader.fail(patch->at, fmt::format("patch {} needs '{}' in the reference's layout",
                                         in_quotes(reference.patch), axis->name));
    }
  }
  reference.on_cpu = reader.choice(fields.get("device"), "device", {{"auto", "cpu"}}) == "cpu";
  read_reference_model(reader, fields, tested_model, names.layout_axes, reference);
  return reference;
}

std::optional<BackwardSpec> read_backward(Reader& reader, const Node* node, const Scope& layout_axes) {
  if (node == nullptr) return std::nullopt;
  BackwardSpec backward{.where = node->key_at.location()};
  if (node->is_scalar() && node->text.find(':') != std::string::npos) {
    reader.fail(node->at, fmt::format("write a training step as 'backward: {{step: {}}}'", node->text));
    return std::nullopt;
  }
  if (node->is_list()) {
    reader.reject(*node, "true, false or a mapping");
    return std::nullopt;
  }
  if (!node->is_mapping())
    return reader.boolean(node).value_or(false) ? std::optional(backward) : std::nullopt;
  const Fields fields(reader, node, "'backward'", {"step", "unreduced", "inputs"});
  backward.step = read_target(reader, fields.get("step"));
  if (const Node* axes = fields.get("unreduced")) {
    backward.unreduced.emplace();
    for (const Node& item : items_of(axes)) {
      if (const auto axis = reader.choice(&item, "axis", layout_axes)) backward.unreduced->push_back(*axis);
    }
  }
  if (const Node* inputs = fields.get("inputs")) {
    if (inputs->text == "true" || inputs->text == "false")
      reader.reject(*inputs, "globs of inputs, or [] for none");
    backward.inputs = reader.texts(inputs);
  }
  return backward;
}

// A built-in family knows which inputs to cast. A Python model must be given them in its own dtype. Its
// interpreter also reads the PyTorch files.
void adapt_input_files(std::vector<InputSpec>& inputs, const PythonSpec& python) {
  for (InputSpec& input : inputs) {
    if (auto* list = std::get_if<ListSpec>(&input.kind)) adapt_input_files(list->items, python);
    auto* tensor = std::get_if<TensorSpec>(&input.kind);
    if (tensor == nullptr) continue;
    for (Generator& each : tensor->generators) {
      auto* file = std::get_if<generator::File>(&each.source);
      if (file == nullptr) continue;
      file->follows_combination = true;
      file->interpreter = python.interpreter;
      file->env = python.env;
    }
  }
}

void keep_used_patches(const Node* matrix, std::map<std::string, Patch>& all, Case& result) {
  for (const Node& item : items_of(matrix == nullptr ? nullptr : matrix->find("patch"))) {
    if (all.contains(item.text)) all[item.text].where = item.at.location();
  }
  for (const std::string& name : result.matrix.patches) result.patches[name] = all[name];
  result.patches[result.reference.patch] = all[result.reference.patch];
  // Nothing is lost against a reference that has the same patch.
  result.patches[result.reference.patch].approximate.reset();
  result.patches[kNoPatch] = all[kNoPatch];
}

Names other_axes_of(const Case& result, const Names& own_axes) {
  std::set<std::string> all(own_axes.begin(), own_axes.end());
  const auto add = [&](const Located<Layout>& layout) {
    for (const NamedAxis& axis : layout.value.other_axes) all.insert(axis.name);
  };
  std::ranges::for_each(result.matrix.layouts, add);
  add(result.reference.layout);
  return {all.begin(), all.end()};
}

std::string resolved_text(const Node& root, Edits& edits, const Case& result) {
  for (const char* key : {"schema", "name", "samples"}) edits.dropped.insert(root.find(key));
  return fmt::format("schema: {}\nname: {}\nsamples: {}\n{}", kSchemaVersion, yaml_string(result.name),
                     result.samples, write_yaml(root, edits));
}

}  // namespace

Case read_case(Reader& reader, const Node& root, const Node& as_written, const std::filesystem::path& file) {
  check_version(root);
  const Fields top(reader, &root, "the case",
                   {"schema", "name",   "tags",     "model",   "dims",      "inputs", "presets",
                    "axes",   "matrix", "samples",  "patches", "reference", "check",  "expect",
                    "taps",   "store",  "numerics", "timeout", "backward",  "steps",  "stress"});
  reader.integer(top.get("schema"));
  Case result{
      .name = read_name(reader, top.get("name"), file), .file = file, .tags = reader.texts(top.get("tags"))};

  const Scope own_axes = read_own_axes(reader, top);
  const AxisNames names{preset_names(top), patch_names(top), with_standard_axes(own_axes)};
  const size_t before = reader.failures();
  result.matrix = read_axes(reader, top.get("matrix"), names);
  const bool axes_valid = reader.failures() == before && !top.may_be_misspelled("matrix");
  if (top.may_be_misspelled("matrix")) result.matrix.presets.clear();
  // Errors in the original matrix are ignored: --set has replaced the axis, or they were reported above.
  Diagnostics ignored_errors;
  Reader original_reader(ignored_errors, {});
  const Matrix written_matrix = read_axes(original_reader, as_written.find("matrix"), names);
  read_exclude_and_expect(reader, top, names, written_matrix, axes_valid, result);
  result.samples = read_samples(reader, top.get("samples"), result.matrix, written_matrix);

  read_model_and_presets(reader, top, names.layout_axes, result);
  std::map<std::string, Patch> patches = read_patches(reader, top, names.patches, names.layout_axes);
  result.reference = read_reference(reader, top.get("reference"), result.model, names, patches);
  result.other_axes = other_axes_of(result, own_axes.names);
  keep_used_patches(top.get("matrix"), patches, result);
  if (const auto& python = result.model.python || !result.reference.model ? result.model.python
                                                                          : result.reference.model->python) {
    for (auto& [name, preset] : result.presets) adapt_input_files(preset.inputs, *python);
  }

  result.backward = read_backward(reader, top.get("backward"), names.layout_axes);
  // A step may change the model, so a request before it would change the samples' results.
  for (auto& [name, patch] : result.patches) patch.check.warm_up &= !result.has_step();
  result.steps = read_steps(reader, top.get("steps"));
  result.taps = read_taps(reader, top.get("taps"));
  result.store = read_store(reader, top.get("store"));
  result.numerics = read_numerics(reader, top.get("numerics"));
  result.timeout_seconds =
      reader
          .number(top.get("timeout"), fmt::format("seconds, above 0 and up to {}", limits::kTimeoutSeconds),
                  [](double seconds) { return seconds > 0 && seconds <= limits::kTimeoutSeconds; })
          .value_or(result.timeout_seconds);
  if (result.model.is_script()) finish_script_case(reader, root, result);
  result.resolved = resolved_text(root, reader.edits(), result);
  return result;
}

}  // namespace lockstep
