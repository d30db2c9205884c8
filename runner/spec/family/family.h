#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "family/blueprint.h"
#include "family/config_reader.h"
#include "family/input_reader.h"
#include "family/starter.h"

namespace lockstep {

// The half of a family that needs no LibTorch. Its forward is registered in models/forwards.h.
struct Family {
  std::string name;
  // The `_class_name` in its checkpoints.
  std::string class_name;
  // Reads the config and the inputs, calls finish() on both, and lists the weights.
  std::function<Blueprint(ConfigReader&, InputReader&)> describe;
  // For `lockstep init`. It may be left out.
  Starter starter;
};

// The built-in families and any that were registered. Throws InputError if two have one name.
const std::vector<Family>& families();
void register_family(Family family);

// As a constant outside any function, it adds a family to the program that links it.
struct FamilyRegistration {
  explicit FamilyRegistration(Family family) { register_family(std::move(family)); }
};

}  // namespace lockstep
