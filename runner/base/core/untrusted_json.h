#pragma once

// For JSON that another process wrote, or that may have been damaged.

#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"

namespace lockstep {

// A discarded value if `text` is not JSON, or is nested so deep that copying it could overflow the stack.
inline Json parse_shallow(std::string_view text) {
  constexpr int kDeepestJson = 128;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (in_string && letter == '\\') ++at;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepestJson) return Json::value_t::discarded;
  }
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

// As get<T>(), which would cast any number, whether or not T can hold it. Throws std::runtime_error.
template <typename T>
T integer_in(const Json& value) {
  const bool fits = value.is_number_unsigned()
                        ? std::in_range<T>(value.get<uint64_t>())
                        : value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
  if (!fits) throw std::runtime_error("a value is not the integer that it should be");
  return value.get<T>();
}

template <typename T>
std::vector<T> integers_in(const Json& list) {
  if (!list.is_array()) throw std::runtime_error("a value is not the list that it should be");
  std::vector<T> integers;
  integers.reserve(list.size());
  for (const Json& value : list) integers.push_back(integer_in<T>(value));
  return integers;
}

}  // namespace lockstep
