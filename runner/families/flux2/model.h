#pragma once

#include "layers/forwards.h"

namespace lockstep::flux2 {

Forward make_forward(ConfigReader& config);

}  // namespace lockstep::flux2
