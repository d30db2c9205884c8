#include "layers/forwards.h"

#include <map>

namespace lockstep {
namespace {

std::map<std::string, MakeForward>& registry() {
  static std::map<std::string, MakeForward> all;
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
