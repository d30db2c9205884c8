#pragma once

#include <string>
#include <unordered_map>

#include "core/json.h"

namespace lockstep {

// The page holds each distinct text once, and refers to it by its number.
class TextPool {
 public:
  size_t number_of(const std::string& text) {
    const auto [entry, is_new] = numbers_.try_emplace(text, texts_.size());
    if (is_new) texts_.push_back(text);
    return entry->second;
  }
  const Json& texts() const { return texts_; }

 private:
  std::unordered_map<std::string, size_t> numbers_;
  Json texts_ = Json::array();
};

}  // namespace lockstep
