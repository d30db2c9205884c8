#pragma once

#include <string>
#include <vector>

#include "cases/load.h"
#include "unit/scratch_folder.h"

namespace lockstep {

inline constexpr const char* kModelLine = "model: {family: qwen_image}\n";

// The smallest case that loads, two lines long, followed by `more`.
inline std::string small_case(const std::string& more = "") {
  return std::string(kModelLine) + "inputs: {x: {shape: [batch]}}\n" + more;
}

// The case is named "c".
inline Case load_text(const std::string& text, const std::vector<std::string>& overrides = {}) {
  const ScratchFolder folder;
  return load_case(folder.write("c.yaml", text), overrides);
}

// "line:column: message" for each error that `step` throws.
template <typename Step>
std::vector<std::string> errors_of(const Step& step) {
  std::vector<std::string> lines;
  try {
    step();
  } catch (const InputError& error) {
    for (const auto& [where, message] : error.diagnostics()) {
      lines.push_back(std::to_string(where.line) + ":" + std::to_string(where.column) + ": " + message);
    }
  }
  return lines;
}

inline std::vector<std::string> errors_in(const std::string& text,
                                          const std::vector<std::string>& overrides = {}) {
  return errors_of([&] { load_text(text, overrides); });
}

}  // namespace lockstep
