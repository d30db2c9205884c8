#pragma once

// The readers of a case file's sections, for load.cpp and each other.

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
// Fills in `model` and `presets`. It needs `matrix`.
void read_model_and_presets(Reader& reader, const Fields& top, Case& result);

// Fills in `model` and `config` from the keys `model` and `rename` of `reference`.
void read_reference_model(Reader& reader, const Fields& fields, const ModelSpec& subject,
                          ReferenceSpec& reference);

// read_python.cpp
// The keys of a model that only Python has.
const Names& python_keys();
// Lays those of them that `fields` has over `python`.
void read_python(Reader& reader, const Fields& fields, PythonSpec& python);
// With its file made absolute. Empty after a mistake.
std::string read_target(Reader& reader, const Node* node);
Variables read_variables(Reader& reader, const Node* node);
Renames read_renames(Reader& reader, const Node* node);

// read_dims.cpp
struct Dims {
  // Those that could be read.
  std::vector<Dim> sound;
  Scope scope;
};
Dims read_dims(Reader& reader, const std::vector<const Node*>& entries, bool complete);
// A number, a dim, or a sum of them.
std::optional<std::vector<Dim>> read_terms(Reader& reader, const Node& node, const Dims& dims);
std::optional<std::vector<Extent>> read_shape(Reader& reader, const Node& node, const Dims& dims);

// read_inputs.cpp. An input with a mistake is left out, and named in `unread`.
std::vector<InputSpec> read_inputs(Reader& reader, const std::vector<const Node*>& entries, const Dims& dims,
                                   int64_t largest_batch, Unread& unread);
bool is_batched(const InputSpec& input);

// read_generator.cpp
constexpr bool is_integral(DType dtype) { return !is_floating(dtype) && !is_complex(dtype); }
// The keys that say where a tensor's values come from.
const Names& generator_keys();
// `chosen` is the entry of `fields` with one of those keys, or null. `tensor` has what could be read of
// its shape and dtype.
Generator read_generator(Reader& reader, const Fields& fields, const Node* chosen, const TensorSpec& tensor,
                         const Dims& dims);

// read_patches.cpp
// The built-in patches and the case's own.
Scope patch_names(const Fields& top);
// All of those, by name, with the case's `check` applied.
std::map<std::string, Patch> read_patches(Reader& reader, const Fields& top, const Scope& names);

// read_matrix.cpp
struct AxisNames {
  Scope presets;
  Scope patches;
};
std::optional<Layout> read_layout(Reader& reader, const Node& node);
// All but `exclude`.
Matrix read_axes(Reader& reader, const Node* node, const AxisNames& names);
std::optional<Selector> read_selector(Reader& reader, const Node& node, const AxisNames& names);

// read_selections.cpp. Fills in `matrix.exclude` and `expect`. `as_written` is the matrix before --set.
// Selectors are held against the cells only if `axes_sound`.
void read_exclude_and_expect(Reader& reader, const Fields& top, const AxisNames& names,
                             const Matrix& as_written, bool axes_sound, Case& result);

// overrides.cpp. `argument` is "dotted.key=YAML".
void apply_override(Node& root, const Source& argument, CaseErrors& mistakes);

}  // namespace lockstep
