#pragma once

// Parsing and validation for JSON that another process wrote, or that may be damaged.

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"

namespace lockstep {

// Parses `text`. Returns a discarded value if it is invalid, or nested so deeply that copying the result
// could overflow the stack.
Json parse_shallow(std::string_view text);

struct JsonMember {
  std::string key;
  // The unparsed value, as a view of the input. It is valid JSON, at most 64 levels deep.
  std::string_view value;
  // The position of the key's opening quote in the input.
  size_t offset = 0;
};

class JsonError : public std::runtime_error {
 public:
  JsonError(const std::string& message, size_t offset) : std::runtime_error(message), offset_(offset) {}
  size_t offset() const { return offset_; }

 private:
  size_t offset_;
};

// Lists the members of a JSON object. Unlike Json::parse, this keeps key positions and duplicate keys, and
// takes linear time in the number of keys. Throws JsonError.
std::vector<JsonMember> json_members(std::string_view text);

// Like get<T>(), but throws std::runtime_error if `value` is not an integer that T can represent.
template <typename T>
T integer_in(const Json& value) {
  const bool fits = value.is_number_unsigned()
                        ? std::in_range<T>(value.get<uint64_t>())
                        : value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
  if (!fits) throw std::runtime_error("a value is not an integer, or is out of range");
  return value.get<T>();
}

template <typename T>
std::vector<T> integers_in(const Json& list) {
  if (!list.is_array()) throw std::runtime_error("a value is not a list");
  std::vector<T> integers;
  integers.reserve(list.size());
  for (const Json& value : list) integers.push_back(integer_in<T>(value));
  return integers;
}

}  // namespace lockstep
