#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/placement.h"

// The `model` section of a case whose model is written in Python.
namespace lockstep {

using Variables = std::map<std::string, std::string>;

// One entry of `placements`, for the taps that match `glob`. A negative axis counts from the end.
struct StatedPlacement {
  struct Padding {
    int axis = 0;
    // The dims that are concatenated on this axis. Empty means the case's only padded dim.
    std::vector<std::string> dims;
  };

  std::string glob;
  std::map<std::string, Spread> spreads;  // Keyed by layout axis.
  // The outer optional is empty if the key is omitted, and the inner one if its value is `none`.
  std::optional<std::optional<int>> sample_axis;
  std::optional<std::optional<Padding>> padding;
};

// Python objects are named by targets: "package.module:name" or "/absolute/file.py:name". A string is empty
// if its key is omitted.
struct PythonSpec {
  std::string model;
  std::string interpreter;
  Variables env;
  std::string setup;
  // "diffusers", "dtensor", "fsdp", "transformers" or a target.
  std::string parallelize;
  std::string call;
  std::vector<StatedPlacement> placements;
  // For a script, which has no `model`: its words with their placeholders, and the folder that it runs in.
  std::vector<std::string> command;
  std::string folder;
};

// Returns a target's module or file: "package.module" or "/absolute/file.py".
inline std::string source_of(const std::string& target) { return target.substr(0, target.rfind(':')); }

}  // namespace lockstep
