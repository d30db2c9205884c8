// Registers a family's forward pass. examples/own-family shows a complete family.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "family/config_reader.h"
#include "layers/arguments.h"

namespace lockstep {

// A model's forward pass. It must end with model.returns() or model.returns_all(), which taps `output`.
using Forward = std::function<void(const Module& model, const Arguments& arguments)>;
// Reads the model's config and returns its forward.
using MakeForward = std::function<Forward(ConfigReader& config)>;

// `family` is the name given to FamilyRegistration (family/family.h). forward_of() throws for an unknown one.
const MakeForward& forward_of(const std::string& family);
void register_forward(const std::string& family, MakeForward make);

// Define one as a constant at namespace scope to register a forward when the program starts.
struct ForwardRegistration {
  ForwardRegistration(const std::string& family, MakeForward make) {
    register_forward(family, std::move(make));
  }
};

}  // namespace lockstep
