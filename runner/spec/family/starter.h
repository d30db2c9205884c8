#pragma once

#include <functional>
#include <string>

#include "core/json.h"
#include "family/config_reader.h"

namespace lockstep {

// A family's part of the case that `lockstep init` prints.
struct Starter {
  struct Inputs {
    // The case's `dims` and `inputs`, as commented YAML.
    std::string text;
    // `tp` and `ulysses` must divide this.
    int64_t heads = 1;
  };

  // Of a model that runs in seconds.
  Json small_config = Json::object();
  // A few tokens for a model of any config.
  std::function<Inputs(ConfigReader&)> inputs_for;
};

}  // namespace lockstep
