#pragma once

#include <string>

#include "explain/rerunner.h"

namespace lockstep::explain {

struct Shrinking {
  // For each thing that changed, its `from` and `to`.
  Json changes = Json::object();
  // A whole case file, which was run and diverges at `tap`.
  std::string text;
  std::string tap;
  // Why a smaller one may yet diverge, or "".
  std::string stopped;
};

// Makes the draft smaller for as long as it keeps the first diverging tap and the kind of `verdict`, its own.
Shrinking shrink(Rerunner& lab, const DerivedCase& draft, const Verdict& verdict, const std::string& name);

}  // namespace lockstep::explain
