#pragma once

#include "layers/forwards.h"

namespace lockstep::minimax_h3 {

Forward make_forward(ConfigReader& config);

}  // namespace lockstep::minimax_h3
