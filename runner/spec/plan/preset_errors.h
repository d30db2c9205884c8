#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/error.h"

namespace lockstep {

// In place of a preset's name.
inline constexpr const char* kWholeCase = "";

// The mistakes of one case, each with the presets that have it.
class PresetErrors {
 public:
  void add(const std::string& preset, const std::vector<Diagnostic>& diagnostics);
  void add(const PresetErrors& others);
  bool empty() const { return found_.empty(); }
  PresetErrors shared_with(const PresetErrors& others) const;
  // Each once, naming its presets unless all of them have it.
  std::vector<Diagnostic> told(size_t preset_count) const;

 private:
  struct Found {
    Diagnostic diagnostic;
    std::string text;
    std::set<std::string> presets;
  };

  std::vector<Found> found_;
};

}  // namespace lockstep
