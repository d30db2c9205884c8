#pragma once

#include <functional>
#include <string>

#include "core/json.h"
#include "family/config_reader.h"

namespace lockstep {

// The family-specific part of the case that `lockstep init` prints.
struct Starter {
  struct Inputs {
    // The case's `dims` and `inputs`, as commented YAML.
    std::string text;
    // `tp` and `ulysses` must divide this.
    int64_t heads = 1;
  };

  // The config of a model that is small enough to run in seconds.
  Json small_config = Json::object();
  // Returns inputs of a few tokens that fit the given config.
  std::function<Inputs(ConfigReader&)> inputs_for;
};

}  // namespace lockstep
