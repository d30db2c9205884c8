#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The entries of a section that mistakes made unreadable.
struct Unread {
  std::set<std::string> names;
  // Any entry that is absent may have been meant.
  bool others = false;
};

// What a case with mistakes leaves open. Nothing that follows from it may be reported as a further mistake.
struct Doubts {
  struct Sections {
    Unread config;
    Unread inputs;
  };

  // By preset.
  std::map<std::string, Sections> presets;
  // It is unclear which cells `exclude` drops.
  bool exclude = false;
  bool reference = false;
};

// A case file as far as it could be read, so that the rest can still be held against its model.
struct Draft {
  // Without the entries that `doubts` names. Absent after a syntax error.
  std::optional<Case> readable;
  Doubts doubts;
  // In the order of their lines.
  std::vector<Diagnostic> mistakes;
  // The file may well be right: all that it lacks is variables of the environment.
  bool lacks_only_variables = false;
};

}  // namespace lockstep
