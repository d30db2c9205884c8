#pragma once

#include <functional>
#include <string>
#include <utility>

#include "family/config_reader.h"
#include "layers/arguments.h"

namespace lockstep {

// A model's computation. It ends by returning its result through `model`, which taps it as `output`.
using Forward = std::function<void(const Module& model, const Arguments& arguments)>;
using MakeForward = std::function<Forward(ConfigReader& config)>;

// By the name in models/family.h.
const MakeForward& forward_of(const std::string& family);
void register_forward(const std::string& family, MakeForward make);

// As a constant outside any function, it adds a forward to the program that links it.
struct ForwardRegistration {
  ForwardRegistration(const std::string& family, MakeForward make) {
    register_forward(family, std::move(make));
  }
};

}  // namespace lockstep
