#pragma once

// Compact encodings for the strings and tap tables of report.html. The scripts in page/ decode them.

#include <string>
#include <unordered_map>

#include "core/json.h"
#include "report/trace.h"

namespace lockstep {

// Interns strings, so that the page stores each distinct string once and refers to it by index.
class TextPool {
 public:
  size_t intern(const std::string& text) {
    const auto [entry, is_new] = indices_.try_emplace(text, texts_.size());
    if (is_new) texts_.push_back(text);
    return entry->second;
  }
  const Json& texts() const { return texts_; }

 private:
  std::unordered_map<std::string, size_t> indices_;
  Json texts_ = Json::array();
};

// Encodes a trace for page/data.js. All rows go into one string, which is much smaller than JSON objects, and
// which the page parses only when the user opens the combination.
Json tap_rows_json(const RunRecord& run, const Trace& trace, TextPool& pool);

// Encodes a loop's steps in the same way.
std::string step_rows(const std::vector<StepError>& steps);

}  // namespace lockstep
