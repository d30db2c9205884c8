#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Any bytes, as text between the tags of XML or HTML.
std::string markup_text(std::string_view text);
// The same for an attribute in double quotes, where a parser would turn a bare newline into a space.
std::string markup_attribute(std::string_view text);

}  // namespace lockstep
