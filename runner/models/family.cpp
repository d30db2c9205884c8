#include "models/family.h"

#include <utility>

#include "models/flux2/family.h"
#include "models/minimax_h3/family.h"
#include "models/mochi/family.h"
#include "models/qwen_image/family.h"

namespace lockstep {
namespace {

std::vector<Family>& registry() {
  static std::vector<Family> all{
      qwen_image::family(), flux2::family(), mochi::family(), mochi::block_family(), minimax_h3::family(),
  };
  return all;
}

}  // namespace

const std::vector<Family>& families() { return registry(); }

void register_family(Family family) { registry().push_back(std::move(family)); }

}  // namespace lockstep
