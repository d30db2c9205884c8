#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>

#include "align/tap_matcher.h"
#include "gradients/parameter_shards.h"

namespace lockstep {

// Compares the gradients and the updates of a variant's parameters.
//
// A parameter's values say which part of it a rank holds. Ranks that hold the same part are replicas, unless
// the case or a DTensor declares a sum. That is never inferred, or a missing all-reduce would pass.
class ParameterJudge {
 public:
  // The arguments must outlive this object.
  ParameterJudge(const Layout& layout, StoredTaps& reference, Comparison& comparison, TapMatcher::Sink& sink)
      : layout_(layout), reference_(reference), comparison_(comparison), sink_(sink) {}

  // Takes the groups of one batch in the order of group_parameters(). Their rows are for its first sample.
  void add(const ParameterGroup& group, Range batch);

 private:
  using Members = std::vector<ParameterGroup::Member>;
  // One parameter under one map and scale.
  struct Reading {
    ParameterShards shards;
    ParameterShards::Sum sum;
    double scale = 1;
    Assembly assembly;
    std::vector<RankPiece> pieces;
  };

  std::vector<WeightMap> locate(Members& members, const Array& weight);
  std::optional<Array> compare_gradient(const TapPiece& expected, const Members& members,
                                        std::vector<WeightMap>& maps);
  void compare_update(const TapPiece& expected, const Members& members, const std::vector<WeightMap>& maps,
                      const std::optional<Array>& gradient);
  void fail_if_only_in_variant(const TapPiece& tap, const Members& members);
  void report_unmapped(const TapPiece& expected, const Members& members);
  void report(const TapPiece& expected, const Reading& reading);
  std::string unreduced_cause(const TapPiece& expected, const Reading& reading) const;

  const Layout& layout_;
  StoredTaps& reference_;
  Comparison& comparison_;
  TapMatcher::Sink& sink_;
  std::optional<WeightMap> previous_;
  // Whether the variant averages or sums over the ranks that may do either. It must be the same throughout.
  std::optional<bool> averages_;
  // The rank and index of each fused parameter that holds one of the reference's.
  std::set<std::pair<int, size_t>> fused_;
};

}  // namespace lockstep
