#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// `text` as valid UTF-8 that can do nothing to a terminal or a parser but be read. Control characters, those
// that reorder text, and bytes that are not UTF-8 are spelt out as \x1b. Newlines and tabs stay.
std::string printable(std::string_view text);
// The same on one line: a newline is spelt \n, and a tab \t.
std::string printable_line(std::string_view text);

}  // namespace lockstep
