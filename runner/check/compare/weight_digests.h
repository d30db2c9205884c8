#pragma once

// Finds the weights, or other named tensors, whose values are not the reference's. It sees only digests (see
// python/lockstep/worker/digests.py) and no layout, so it accepts every way in which ranks may hold a right
// tensor, and says nothing where it cannot tell.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "core/rename.h"

namespace lockstep {

struct DigestDifference {
  enum class Kind : uint8_t {
    // On `ranks`, the tensor has other values than the reference's, or their shards do not add up to it.
    values,
    // No replica has the reference's values, and they also differ from each other.
    replicas,
    // The shards do not add up, and `ranks` hold equal ones.
    same_shard,
    // The reference's values, in another order.
    order,
  };

  std::string name;
  Kind kind = Kind::values;
  std::vector<int> ranks;
  // True if a right model may do this too: it may reorder a tensor, or give a rank only zero padding.
  bool may_be_by_design = false;
};

struct DigestDifferences {
  // In the reference's order.
  std::vector<DigestDifference> differing;
  // How many names were found to be equal or to differ.
  int64_t compared = 0;
  int ranks = 0;
};

// Each argument maps names to digests, or is null. Throws Json::exception if a digest is damaged.
DigestDifferences compare_digests(const Json& reference, const std::vector<Json>& by_rank);

// "the weight up.weight differs from the reference's on rank 1, like up.bias", or "". What may be by
// design is mentioned only if `diverged_tap`, the run's first divergence, is next to such a tensor's module.
std::string describe(const DigestDifferences& differences, const std::optional<std::string>& diverged_tap,
                     std::string_view noun = "weight");

Json renamed_digests(const Renames& rules, const Json& digests);
// The digest of tensors that are concatenated along `axis`. Null if their dtypes or other axes differ.
Json joined_digest(const std::vector<Json>& parts, int axis);

}  // namespace lockstep
