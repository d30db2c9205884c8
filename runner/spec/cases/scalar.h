#pragma once

// Parses YAML scalars. Each parse function returns nullopt if the text is not of its type.

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

// Decimal digits with an optional sign; "1_000" and "0x10" too.
std::optional<int64_t> parse_integer(std::string_view text);
// An integer, "0.5", "1e-2" or ".inf".
std::optional<double> parse_number(std::string_view text);
// true and false, in any letter case.
std::optional<bool> parse_boolean(std::string_view text);
// Also yes, no, on and off, for places where only a boolean can be meant.
std::optional<bool> parse_switch(std::string_view text);
// Detects ambiguous integers: "010" is 8 in YAML 1.1 and 10 in YAML 1.2.
bool has_leading_zero(std::string_view text);

}  // namespace lockstep
