#include "family/family.h"

#include <algorithm>

namespace lockstep {
namespace {

// Registration runs before main(), where an exception could not be reported, so families() checks the names.
std::vector<Family>& newly_registered() {
  static std::vector<Family> waiting;
  return waiting;
}

}  // namespace

const std::vector<Family>& families() {
  static std::vector<Family> all;
  for (std::vector<Family>& waiting = newly_registered(); !waiting.empty(); waiting.erase(waiting.begin())) {
    if (std::ranges::count(all, waiting.front().name, &Family::name) > 0)
      throw InputError({}, "two families are named '" + waiting.front().name + "'");
    all.push_back(std::move(waiting.front()));
  }
  return all;
}

void register_family(Family family) { newly_registered().push_back(std::move(family)); }

}  // namespace lockstep
