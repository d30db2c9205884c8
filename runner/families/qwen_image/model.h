#pragma once

#include "layers/forwards.h"

namespace lockstep::qwen_image {

Forward make_forward(ConfigReader& config);

}  // namespace lockstep::qwen_image
