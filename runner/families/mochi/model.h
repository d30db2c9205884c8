#pragma once

#include "layers/forwards.h"

namespace lockstep::mochi {

Forward make_forward(ConfigReader& config);
Forward make_block_forward(ConfigReader& config);

}  // namespace lockstep::mochi
