#pragma once

// A loaded case: the typed form of a case file. docs/cases.md describes each key.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/cell.h"
#include "cases/check.h"
#include "cases/input_spec.h"
#include "cases/python_spec.h"
#include "core/error.h"
#include "core/json.h"
#include "core/rename.h"
#include "core/shape.h"

namespace lockstep {

template <typename T>
struct Located {
  T value;
  Location where;
};

using Config = std::map<std::string, Located<Json>>;

struct ModelSpec {
  Located<std::string> family;
  // The absolute path of a checkpoint file or folder. Unset for random weights.
  std::optional<Located<std::filesystem::path>> checkpoint;
  // The location of the `model` key.
  Location where;
  // Set for a Python model, which has no `family`.
  std::optional<PythonSpec> python;
  bool own_weights = false;
  // Only for a reference's model. `rename` maps its weight names to the names under which the weights are
  // stored or generated. `rename_taps` maps its tap names to those of the model under test.
  Renames rename;
  Renames rename_taps;
  // Joins its modules as the model under test has them, before any renaming.
  FuseRules fuse;
  // Where the checkpoint has the model's weights. Empty if the case does not say.
  Located<std::string> weights_prefix;

  bool is_python() const { return python.has_value(); }
  bool is_script() const { return python && !python->command.empty(); }
  // True if `parallelize` names a function, and not an adapter.
  bool has_own_parallelize() const { return python && python->parallelize.find(':') != std::string::npos; }
};

// The `stress` keys. An unset key changes nothing, and leaves --stress free to vary it.
struct Stress {
  std::optional<bool> nan_fill;
  std::optional<double> input_scale;
  std::optional<double> weight_scale;
};

// A case's config and inputs with one preset's overrides applied.
struct Preset {
  // Only the case's own keys. A checkpoint's config.json is not merged in.
  Config config;
  std::vector<Dim> dims;
  std::vector<InputSpec> inputs;
  // The location of the `inputs` key.
  Location inputs_where;
  // A Python function that creates all inputs. If it is set, `inputs` is empty.
  std::string input_function;
  Stress stress;
};

// A patch with its `use` list expanded.
struct Patch {
  // Built-in patches and faults: "fused_qkv", "fault.mask_not_interleaved".
  std::vector<std::string> built_in;
  // Globs of linears that run unsharded.
  std::vector<Located<std::string>> dense;
  // The case's `check`, with the patch's own `check` keys overriding it.
  Check check;
  bool unverifiable = false;
  // Where the matrix or `reference` names the patch.
  Location where;
  // For a Python model: functions that modify it, and environment variables for its process.
  std::vector<std::string> python;
  Variables env;
  // For a Python model: the modules to compile, each as "GLOB" or "GLOB:method".
  std::vector<Located<std::string>> compile;
  std::optional<DType> autocast;
  // The dtype that the patch computes in, if that may be less precise than the combination's. `autocast`
  // implies it.
  std::optional<DType> precision;
  // `is_derived` marks a patch that with_derived_patches() added. `autocast_off` marks those of them that are
  // for a float32 twin and have autocast removed.
  bool is_derived = false;
  bool autocast_off = false;
  // For a script: further words for its command.
  std::vector<std::string> args;
  // Set for a patch that is lossy by design.
  std::optional<ErrorBudget> approximate;
  // The keyword arguments of each function in `python`, as an object.
  std::vector<Json> options;
};

// Selects cells for `exclude` and `expect`. An empty list matches any value of its axis.
struct Selector {
  struct LayoutPattern {
    Layout layout;
    // The axes given as "*", which match any degree above 1. If there is one, axes that the pattern does not
    // mention match any degree.
    std::vector<std::string> wildcards;
    // The keys that were given a value other than "*".
    std::vector<std::string> named;
  };

  std::vector<std::string> presets;
  std::vector<int64_t> seeds;
  std::vector<DType> dtypes;
  std::vector<int64_t> batches;
  std::vector<bool> trims;
  std::vector<std::string> patches;
  std::vector<LayoutPattern> layouts;
  Location where;

  bool matches(const Cell& cell) const;
};

struct Matrix {
  std::vector<std::string> presets;
  std::vector<int64_t> seeds;
  std::vector<DType> dtypes;
  std::vector<int64_t> batches;
  std::vector<bool> trims;
  std::vector<std::string> patches;
  std::vector<Located<Layout>> layouts;
  std::vector<Selector> exclude;
};

struct Expectation {
  Selector match;
  // A glob for the tap at which the first divergence is expected.
  std::string tap = "*";
  std::string reason;
  // The largest relative error that is expected, at the first divergence and in the outputs.
  std::optional<double> max_error;
};

struct TapSelection {
  enum class Kind : uint8_t { all, blocks, globs };
  Kind kind = Kind::all;
  std::vector<std::string> globs;
};

// Which tensors a run stores. Every tap's metrics are stored in all modes.
enum class Store : uint8_t { automatic, all, failures, none };

struct Numerics {
  // `automatic` uses a fused kernel if there is one for the device and dtype.
  enum class Attention : uint8_t { automatic, math };
  bool tf32 = false;
  bool deterministic = true;
  Attention attention = Attention::automatic;
  int threads = 1;
};

// How the reference and its oracle run.
struct ReferenceSpec {
  std::string patch = kNoPatch;
  Located<Layout> layout;
  // Forces the CPU when the variants run on GPUs.
  bool on_cpu = false;
  // A different implementation to use as the reference, and config keys that override each preset's for it.
  std::optional<ModelSpec> model;
  Config config;
};

// The case's `backward`.
struct BackwardSpec {
  // The target of a function that runs the forward and the backward, or "".
  std::string step;
  // The axes over which lockstep sums the gradients of parameters. The default depends on the model.
  std::optional<std::vector<std::string>> unreduced;
  // Globs of the inputs that get a gradient, if not the default ones.
  std::optional<std::vector<std::string>> inputs;
  Location where;
};

// The case's `steps`.
struct StepsSpec {
  // A glob of the modules whose calls are the steps of a loop.
  std::string module;
  // The steps, from 0, in which the modules inside those are tapped too. Empty means all.
  std::vector<Range> keep;
  Location where;
};

struct Case {
  std::string name;
  // The path as the user gave it.
  std::filesystem::path file;
  std::vector<std::string> tags;
  ModelSpec model;
  // The presets and patches that the matrix or the reference uses; `patches` always has "none".
  std::map<std::string, Preset> presets;
  std::map<std::string, Patch> patches;
  Matrix matrix;
  // The layout axes beyond the built-in five that `axes` lists or a layout uses.
  std::vector<std::string> other_axes;
  int64_t samples = 1;
  ReferenceSpec reference;
  std::vector<Expectation> expect;
  TapSelection taps;
  Store store = Store::automatic;
  Numerics numerics;
  double timeout_seconds = 600;
  // The case as self-contained YAML: the name, `samples`, overrides, merges and variables are filled in, and
  // paths are absolute. Loading this text from any folder gives the same case.
  std::string resolved;
  std::optional<BackwardSpec> backward;
  std::optional<StepsSpec> steps;

  const ModelSpec& reference_model() const { return reference.model ? *reference.model : model; }
  // True if the user's code runs the backward.
  bool has_step() const { return backward && (!backward->step.empty() || model.is_script()); }
  // The built-in axes and `other_axes`, outermost first, with their degrees in `layout`.
  std::vector<NamedAxis> axes_of(const Layout& layout) const {
    Layout all;
    for (const std::string& axis : other_axes) all.set_degree(axis, 2);
    std::vector<NamedAxis> axes = all.axes();
    for (NamedAxis& axis : axes) axis.degree = layout.degree(axis.name);
    return axes;
  }
  // True if the model under test or the reference's model is a Python model.
  bool uses_python() const { return model.is_python() || (reference.model && reference.model->is_python()); }
};

}  // namespace lockstep
