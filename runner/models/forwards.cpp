#include "models/forwards.h"

#include <map>

#include "models/flux2/model.h"
#include "models/minimax_h3/model.h"
#include "models/mochi/model.h"
#include "models/qwen_image/model.h"

namespace lockstep {
namespace {

std::map<std::string, MakeForward>& registry() {
  static std::map<std::string, MakeForward> all{
      {"qwen_image", qwen_image::make_forward}, {"flux2", flux2::make_forward},
      {"mochi", mochi::make_forward},           {"mochi_block", mochi::make_block_forward},
      {"minimax_h3", minimax_h3::make_forward},
  };
  return all;
}

}  // namespace

const MakeForward& forward_of(const std::string& family) {
  const auto found = registry().find(family);
  TORCH_CHECK(found != registry().end(), "no forward is registered for the family '", family, "'");
  return found->second;
}

void register_forward(const std::string& family, MakeForward make) { registry()[family] = std::move(make); }

}  // namespace lockstep
