#pragma once

#include <string_view>

namespace lockstep {

// Whether a tap is of a value inside a module, which only `lockstep explain` takes: "blocks.0.attn[keys]".
inline bool is_probe(std::string_view tap) {
  return tap.size() > 1 && tap.ends_with(']') && tap.find_last_of("0123456789") != tap.size() - 2;
}

}  // namespace lockstep
