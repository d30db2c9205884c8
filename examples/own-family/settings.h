#pragma once

#include "models/config_reader.h"

namespace encoder {

struct Settings {
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;

  int64_t width() const { return heads * head_dim; }
};

// From the case's `model.config`, with a default for each key.
inline Settings read_settings(lockstep::ConfigReader& config) {
  const Settings settings{config.integer("layers", 2), config.integer("heads", 4),
                          config.integer("head_dim", 8)};
  config.finish();
  return settings;
}

}  // namespace encoder
