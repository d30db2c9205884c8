#pragma once

#include <set>
#include <string>
#include <vector>

#include "align/weight_map.h"
#include "gradients/parameter_plan.h"

namespace lockstep {

// The gradients or the updates that the ranks hold of one parameter, under one WeightMap.
class ParameterShards {
 public:
  // Which of them are added up. All others that hold the same elements are replicas, and must each agree.
  struct Sum {
    std::set<std::string> axes;
    bool over_copies = false;
    // True to leave out the ranks whose values are absent or zero.
    bool skips_blank = false;
  };

  // `tap` has the name and the reference's values. A member that has no values holds zeros.
  ParameterShards(const TapPiece& tap, const std::vector<ParameterGroup::Member>& members, WeightMap map,
                  const Layout& layout);

  // Also returns each rank's piece, after the sum, in `summed`.
  Assembly join(const Sum& sum, std::vector<RankPiece>* summed = nullptr) const;
  std::vector<int> ranks_without_values() const;
  std::vector<int> ranks_with_zeros() const;
  bool has_copies() const;

 private:
  struct Holding {
    Region region;
    int copy = 0;
    bool is_absent = false;
  };

  std::vector<RankPiece> added_up(const Sum& sum) const;

  Shape shape_;
  DType dtype_;
  WeightMap map_;
  const Layout& layout_;
  std::vector<RankPiece> pieces_;
  std::vector<Holding> holdings_;
};

// The shards of one parameter, joined.
struct JoinedShards {
  ParameterShards shards;
  ParameterShards::Sum sum;
  // What `assembly` was multiplied by, to undo an average.
  double scale = 1;
  Assembly assembly;
  std::vector<RankPiece> pieces;
};

}  // namespace lockstep
