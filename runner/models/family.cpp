#include "models/family.h"

#include <algorithm>
#include <utility>

#include "models/flux2/family.h"
#include "models/minimax_h3/family.h"
#include "models/mochi/family.h"
#include "models/qwen_image/family.h"

namespace lockstep {
namespace {

// Families are registered before main(), when the built-in ones may not be ready to be made.
std::vector<Family>& newly_registered() {
  static std::vector<Family> waiting;
  return waiting;
}

}  // namespace

const std::vector<Family>& families() {
  static std::vector<Family> all{
      qwen_image::family(), flux2::family(), mochi::family(), mochi::block_family(), minimax_h3::family(),
  };
  for (std::vector<Family>& waiting = newly_registered(); !waiting.empty(); waiting.erase(waiting.begin())) {
    if (std::ranges::count(all, waiting.front().name, &Family::name) > 0)
      throw InputError({}, "two families are named '" + waiting.front().name + "'");
    all.push_back(std::move(waiting.front()));
  }
  return all;
}

void register_family(Family family) { newly_registered().push_back(std::move(family)); }

}  // namespace lockstep
