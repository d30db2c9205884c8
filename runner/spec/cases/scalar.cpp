#include "cases/scalar.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <string>

#include "core/format.h"

namespace lockstep {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view without_sign(std::string_view text) {
  return text.starts_with('+') || text.starts_with('-') ? text.substr(1) : text;
}

// Removes a leading '+' and any '_' between digits, which from_chars rejects.
std::string normalized(std::string_view text) {
  std::string digits = text.starts_with('-') ? "-" : "";
  text = without_sign(text);
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separator =
        text[i] == '_' && i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!separator) digits += text[i];
  }
  return digits;
}

template <typename T, typename... Base>
std::optional<T> parse_all(const std::string& text, Base... base) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base...);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view text) {
  const std::string_view digits = without_sign(text);
  if (digits.empty() || !is_digit(digits[0])) return std::nullopt;
  if (text.starts_with("0x") && text.find('-') == std::string_view::npos) {
    return parse_all<int64_t>(std::string(text.substr(2)), 16);
  }
  return parse_all<int64_t>(normalized(text));
}

std::optional<double> parse_number(std::string_view text) {
  if (const auto whole = parse_integer(text)) return static_cast<double>(*whole);
  const std::string_view digits = without_sign(text);
  if (to_lower(digits) == ".inf") return (text[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (digits.empty() || (!is_digit(digits[0]) && digits[0] != '.')) return std::nullopt;
  return parse_all<double>(normalized(text));
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = to_lower(text);
  if (word != "true" && word != "false") return std::nullopt;
  return word == "true";
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = to_lower(text);
  if (word == "yes" || word == "on") return true;
  if (word == "no" || word == "off") return false;
  return parse_boolean(text);
}

bool has_leading_zero(std::string_view text) {
  const std::string digits = normalized(without_sign(text));
  return digits.size() > 1 && digits[0] == '0' && std::ranges::all_of(digits, is_digit);
}

}  // namespace lockstep
