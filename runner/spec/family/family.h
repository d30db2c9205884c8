#pragma once

// The registry of model families.

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "family/blueprint.h"
#include "family/config_reader.h"
#include "family/input_reader.h"
#include "family/starter.h"

namespace lockstep {

// The part of a model family that needs no LibTorch. The family's forward pass is registered separately,
// through forwards.h.
struct Family {
  std::string name;
  // The `_class_name` in the config.json of its checkpoints.
  std::string class_name;
  // Reads the config and the inputs, calls finish() on both, and lists the weights.
  std::function<Blueprint(ConfigReader&, InputReader&)> describe;
  // Optional. `lockstep init` uses it.
  Starter starter;
  // Set this if the blueprint's weights, linears and heads don't depend on the inputs. Errors in the layouts
  // and the checkpoint are then reported together with errors in the inputs, instead of after them.
  bool weights_depend_only_on_config = false;
};

// Returns all registered families, including the built-in ones. Throws InputError if two have the same name.
const std::vector<Family>& families();
void register_family(Family family);

// Define one as a namespace-scope constant to add a family to the program that links it.
struct FamilyRegistration {
  explicit FamilyRegistration(Family family) { register_family(std::move(family)); }
};

}  // namespace lockstep
