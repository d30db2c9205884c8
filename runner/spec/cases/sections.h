#pragma once

// The functions that read each section of a case file, grouped by the source file that defines them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "cases/matrix.h"
#include "cases/reader.h"

namespace lockstep {

// read_case.cpp. `as_written` is the file before --set.
Case read_case(Reader& reader, const Node& root, const Node& as_written, const std::filesystem::path& file);

// read_model.cpp
Scope preset_names(const Fields& top);
// Fills in `model` and `presets`. `result.matrix` must already be set.
void read_model_and_presets(Reader& reader, const Fields& top, const Scope& layout_axes, Case& result);

// Fills in `model` and `config` from the keys `model`, `rename` and `fuse` of `reference`.
void read_reference_model(Reader& reader, const Fields& fields, const ModelSpec& tested_model,
                          const Scope& layout_axes, ReferenceSpec& reference);

// The keys of `model` that apply only to a Python model.
const Names& python_keys();
// True if a model's keys say that it loads a diffusers pipeline.
bool loads_pipeline(const Fields& fields);
// Returns the config that `pipeline` implies. So does a pipeline's folder as the `weights` of a pipeline
// class, which then is no checkpoint of `model`. Empty for other models.
Config read_pipeline_source(Reader& reader, const Fields& fields, ModelSpec& model);
// Overrides `python` with those of the keys that `fields` has.
void read_python(Reader& reader, const Fields& fields, const Scope& layout_axes, PythonSpec& python);
// Reads "file.py:name" or "package.module:name", and makes the file's path absolute. Empty after an error.
std::string read_target(Reader& reader, const Node* node);
Variables read_variables(Reader& reader, const Node* node);
Renames read_renames(Reader& reader, const Node* node);

// read_steps.cpp
std::optional<StepsSpec> read_steps(Reader& reader, const Node* node);

// read_script.cpp
// Reads a command, or a patch's `args`.
Names read_words(Reader& reader, const Node* node, const Scope& layout_axes);
// Overrides `python` with the keys `command` and `folder` of `model`.
void read_command(Reader& reader, const Node& model, const Scope& layout_axes, PythonSpec& python);
// Call it last, for a case whose model is a script. It refuses the keys that do not apply.
void finish_script_case(Reader& reader, const Node& root, Case& result);

// read_layout_axes.cpp
// The names in the top-level `axes`.
Scope read_own_axes(Reader& reader, const Fields& top);
// The axes that any case may use, followed by `own`.
Scope with_standard_axes(const Scope& own);
// The keys of the mapping `node` that may be axes. If an error may have hidden an axis, any key may be one.
Names axis_keys_in(const Node& node, const Scope& layout_axes, const Names& other_keys);

// read_dims.cpp
struct Dims {
  // The dims without errors. `scope` has the names of all dims.
  std::vector<Dim> valid;
  Scope scope;
};
Dims read_dims(Reader& reader, const std::vector<const Node*>& entries, bool complete);
// A number, a dim, or a sum of them.
std::optional<std::vector<Dim>> read_terms(Reader& reader, const Node& node, const Dims& dims);
std::optional<std::vector<Extent>> read_shape(Reader& reader, const Node& node, const Dims& dims);

// read_inputs.cpp
std::vector<InputSpec> read_inputs(Reader& reader, const std::vector<const Node*>& entries, const Dims& dims,
                                   int64_t largest_batch);
bool is_batched(const InputSpec& input);

// read_generator.cpp
constexpr bool is_integral(DType dtype) { return !is_floating(dtype) && !is_complex(dtype); }
// The keys that say where a tensor's values come from.
const Names& generator_keys();
// `chosen` is the entry of `fields` with one of those keys, or null. `tensor` has the shape and the dtype,
// where they are valid.
Generator read_generator(Reader& reader, const Fields& fields, const Node* chosen, const TensorSpec& tensor,
                         const Dims& dims);

// The names of the built-in patches and of those that the case defines.
Scope patch_names(const Fields& top);
// Reads all of those patches, and applies the case's `check` to each.
std::map<std::string, Patch> read_patches(Reader& reader, const Fields& top, const Scope& names,
                                          const Scope& layout_axes);

// read_matrix.cpp
struct AxisNames {
  Scope presets;
  Scope patches;
  Scope layout_axes;
};
std::optional<Layout> read_layout(Reader& reader, const Node& node, const Scope& layout_axes);
// Reads every key of `matrix` except `exclude`.
Matrix read_axes(Reader& reader, const Node* node, const AxisNames& names);
std::optional<Selector> read_selector(Reader& reader, const Node& node, const AxisNames& names);

// read_selections.cpp. Fills in `matrix.exclude` and `expect`. `as_written` is the matrix before --set. If
// `axes_valid`, a selector that matches no cell is an error.
void read_exclude_and_expect(Reader& reader, const Fields& top, const AxisNames& names,
                             const Matrix& as_written, bool axes_valid, Case& result);

// overrides.cpp. `argument` is "dotted.key=YAML".
void apply_override(Node& root, const Source& argument, Diagnostics& errors);

}  // namespace lockstep
