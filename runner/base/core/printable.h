#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Makes untrusted text safe for terminals and parsers. The result is valid UTF-8: control characters,
// bidirectional marks and invalid bytes become escapes such as \x1b. Newlines and tabs are kept.
std::string printable(std::string_view text);
// Like printable(), but also escapes newlines as \n and tabs as \t.
std::string printable_line(std::string_view text);

}  // namespace lockstep
