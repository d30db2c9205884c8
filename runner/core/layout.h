#pragma once

#include <array>
#include <string_view>

#include "core/json.h"

namespace lockstep {

// How a combination is spread over ranks.
struct Layout {
  int dp = 1;
  int ring = 1;
  int ulysses = 1;
  int sp = 1;
  int tp = 1;
  bool tp_sequence = false;
  // For a Python model's adapter; null when there are none.
  Json options;

  int ranks() const { return dp * ring * ulysses * sp * tp; }
  int ranks_per_forward() const { return ranks() / dp; }
  bool operator==(const Layout&) const = default;
};

struct LayoutAxis {
  std::string_view name;
  int Layout::* degree;
};

// Outermost first: neighbouring ranks differ in `tp`.
inline constexpr std::array<LayoutAxis, 5> kLayoutAxes{{{"dp", &Layout::dp},
                                                        {"ring", &Layout::ring},
                                                        {"ulysses", &Layout::ulysses},
                                                        {"sp", &Layout::sp},
                                                        {"tp", &Layout::tp}}};

}  // namespace lockstep
