#pragma once

// The `where` step: finds the wrong samples and ranks of a diverged tap, and the wrong positions on its axes.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// The wrong positions of one axis.
struct AxisErrors {
  // For text: "samples", "ranks", or as TapGrid::axis_label().
  std::string label;
  int64_t size = 0;
  std::vector<Range> wrong;
  // The structure that the wrong positions match, such as a shard or the padding: an identifier for JSON, and
  // a phrase for text. Both are "" if there is none.
  std::string lines_up;
  std::string remark;
  // Set for an axis of the tensor itself.
  std::optional<int> axis;
  AxisKind kind = AxisKind::unknown;
};

struct ErrorLocation {
  // The samples, each axis of the tensor that is longer than 1, the heads within its channels, and the ranks.
  std::vector<AxisErrors> axes;
  // The same error for readers of the JSON that expect tokens by channels, under the keys "samples",
  // "tokens", "rows", "heads", "channels" and "ranks". A tensor of another form has no tokens, heads or
  // channels here.
  std::map<std::string, AxisErrors> by_name;
};

ErrorLocation locate_errors(const DivergedTap& diverged);

}  // namespace lockstep::explain
