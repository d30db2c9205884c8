#pragma once

// Escapes arbitrary bytes for XML and HTML.

#include <string>
#include <string_view>

namespace lockstep {

// For text between tags.
std::string xml_text(std::string_view text);
// For an attribute in double quotes. Also escapes newlines and tabs, which a parser would turn into spaces.
std::string xml_attribute(std::string_view text);

}  // namespace lockstep
