#include "explain/block_name.h"

#include <algorithm>

#include "core/tap_key.h"

namespace lockstep::explain {

std::string in_any_block(std::string_view tap) {
  TapKey key = TapKey::parse(tap);
  std::string& path = key.module;
  // The items of a top-level Sequential are not blocks.
  for (size_t start = 0; path.find('.') != std::string::npos && start < path.size();) {
    const size_t end = std::min(path.find('.', start), path.size());
    if (end > start && path.find_first_not_of("0123456789", start) >= end) {
      path.replace(start, end - start, "*");
      break;
    }
    start = end + 1;
  }
  return key.name();
}

std::string block_of(std::string_view tap) {
  const std::string_view path = module_of(tap);
  const size_t star = in_any_block(path).find('*');
  return star == std::string::npos ? "" : std::string(path.substr(0, path.find('.', star)));
}

}  // namespace lockstep::explain
