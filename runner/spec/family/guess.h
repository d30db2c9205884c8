#pragma once

#include <cstdint>

namespace lockstep {

// What a reader returns in place of a value that a mistake has hidden. A family is described once with each,
// and only what is wrong both times is wrong whatever the user meant.
enum class Guess : uint8_t { first, second };

}  // namespace lockstep
