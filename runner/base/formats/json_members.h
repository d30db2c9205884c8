#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct JsonMember {
  std::string key;
  // Valid JSON of modest depth, within the text that was split.
  std::string_view value;
  // Of the key's opening quote.
  size_t offset = 0;
};

class JsonError : public std::runtime_error {
 public:
  JsonError(const std::string& message, size_t offset) : std::runtime_error(message), offset_(offset) {}
  size_t offset() const { return offset_; }

 private:
  size_t offset_;
};

// Splits a JSON object. Unlike a parsed one, this keeps where each key is and any that are repeated, and
// stays quick with a million of them. Throws JsonError.
std::vector<JsonMember> json_members(std::string_view text);

}  // namespace lockstep
