#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/placement.h"

namespace lockstep {

using Variables = std::map<std::string, std::string>;

// An entry of `placements`. Axes may count from the end.
struct StatedPlacement {
  struct Padding {
    int axis = 0;
    // The dims that lie end to end on it. Empty stands for the case's one padded dim.
    std::vector<std::string> dims;
  };

  std::string glob;
  // By the name of the layout's axis.
  std::map<std::string, Spread> spreads;
  // In both, the inner value is absent for `none`.
  std::optional<std::optional<int>> sample_axis;
  std::optional<std::optional<Padding>> padding;
};

// A target is "package.module:name" or "/absolute/file.py:name". Empty strings are keys left out.
struct PythonSpec {
  std::string model;
  std::string interpreter;
  Variables env;
  std::string setup;
  // "diffusers", "dtensor" or a target.
  std::string parallelize;
  std::string call;
  std::vector<StatedPlacement> placements;
};

// "package.module" or "/absolute/file.py".
inline std::string source_of(const std::string& target) { return target.substr(0, target.rfind(':')); }

}  // namespace lockstep
