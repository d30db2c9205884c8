#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"
#include "core/placement.h"
#include "core/rename.h"

namespace lockstep {

// What `reference.fuse` joins in one model, as found from the names and shapes of its weights.
class Fusion {
 public:
  // One of the tensors that are joined.
  struct Part {
    std::string fused;
    size_t index = 0;
    size_t count = 0;
    // The axis of the output channels. It is negative if it counts from the end.
    int axis = 0;
  };
  // Where a weight lies in the fused one.
  struct Slice {
    std::string fused;
    Shape whole;
    Shard shard;
  };

  Fusion() = default;
  // `listed` is the worker's list of weights. Throws std::runtime_error if a rule matches nothing, a part is
  // missing, or parts cannot be joined.
  Fusion(FuseRules rules, const Json& listed);

  bool empty() const { return rules_.empty(); }
  // For a weight, or a tap of any phase.
  std::optional<Part> part(std::string_view name) const;
  std::optional<Slice> slice(const std::string& weight) const;

 private:
  void add_weight(const std::string& fused, const std::vector<std::string>& parts,
                  const std::map<std::string, const Json*>& weights);

  FuseRules rules_;
  // By the name of a fused weight or module.
  std::map<std::string, int, std::less<>> axes_;
  std::map<std::string, Slice> slices_;
};

// The shape of the concatenation along `axis`. Throws std::runtime_error, naming `fused`, if there is none.
Shape fused_shape(const std::string& fused, const std::vector<Shape>& parts, int axis);
// The concatenation, in the first part's dtype. Throws likewise.
Array fused_array(const std::string& fused, const std::vector<Array>& parts, int axis);

}  // namespace lockstep
