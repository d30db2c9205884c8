#pragma once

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

namespace lockstep {

template <typename T>
struct Located {
  T value;
  Location where;
};

using Config = std::map<std::string, Located<Json>>;

struct ModelSpec {
  Located<std::string> family;
  // A safetensors file or a checkpoint folder, absolute. None for random weights.
  std::optional<Located<std::filesystem::path>> checkpoint;
  // The `model` key.
  Location where;
  // In place of `family`.
  std::optional<PythonSpec> python;
  bool own_weights = false;
  // For a reference's model: from its names to those that its weights go by, and to the subject's taps.
  Renames rename;
  Renames rename_taps;
};

// A case's config and inputs with one preset's overrides applied.
struct Preset {
  // As the case wrote it; a checkpoint's config.json is not merged in.
  Config config;
  std::vector<Dim> dims;
  std::vector<InputSpec> inputs;
  // The `inputs` key.
  Location inputs_where;
  // A Python target that makes all inputs, in place of `inputs`.
  std::string input_function;
};

// A patch with its `use` list expanded.
struct Patch {
  // Built-in patches and faults: "fused_qkv", "fault.mask_not_interleaved".
  std::vector<std::string> built_in;
  // Globs of linears that run unsharded.
  std::vector<Located<std::string>> dense;
  // The case's check with the patch's own keys laid over it.
  Check check;
  bool unverifiable = false;
  // Where the matrix, or `reference`, names it.
  Location where;
  // For a Python model: targets that change it, and variables for its process.
  std::vector<std::string> python;
  Variables env;
  // For a Python model: globs of modules, or of a method of theirs, to compile.
  std::vector<Located<std::string>> compile;
  std::optional<DType> autocast;
  // What it computes in, where that may be less than the combination's dtype. `autocast` implies it.
  std::optional<DType> precision;
  // Whether with_derived_patches() made it, and whether that was for a float32 twin, with autocast off.
  bool is_derived = false;
  bool autocast_off = false;
};

// Empty lists match anything.
struct Selector {
  struct LayoutPattern {
    Layout layout;
    // Degrees given as "*": any degree above 1, and the axes not named are then free too.
    std::vector<std::string> wildcards;
    // The other keys that were written.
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
  // A glob for the first divergence.
  std::string tap = "*";
  std::string reason;
};

struct TapSelection {
  enum class Kind : uint8_t { all, blocks, globs };
  Kind kind = Kind::all;
  std::vector<std::string> globs;
};

// Which tensors a run keeps. Every tap's figures are kept under all of them.
enum class Store : uint8_t { automatic, all, failures, none };

struct Numerics {
  // `automatic` takes a fused kernel where there is one for the device and dtype.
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
  // Another implementation, and the settings that it lays over each preset's.
  std::optional<ModelSpec> model;
  Config config;
};

struct Case {
  std::string name;
  // As the user named it.
  std::filesystem::path file;
  std::vector<std::string> tags;
  ModelSpec model;
  // The presets and patches that the matrix or the reference uses; `patches` always has "none".
  std::map<std::string, Preset> presets;
  std::map<std::string, Patch> patches;
  Matrix matrix;
  int64_t samples = 1;
  ReferenceSpec reference;
  std::vector<Expectation> expect;
  TapSelection taps;
  Store store = Store::automatic;
  Numerics numerics;
  double timeout_seconds = 600;
  // The case with its name, `samples`, overrides, merges, variables and absolute paths written out.
  // Loading this text from any folder gives the same case.
  std::string resolved;
};

}  // namespace lockstep
