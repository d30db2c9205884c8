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

  std::vector<WeightMap> locate(Members& members, const Array& weight);
  std::optional<Array> compare_gradient(const TapPiece& expected, const Members& members,
                                        std::vector<WeightMap>& maps);
  void compare_update(const TapPiece& expected, const Members& members, const std::vector<WeightMap>& maps,
                      const Array& weight, const std::optional<Array>& gradient);
  void fail_if_only_in_variant(const TapPiece& tap, const Members& members);
  void report_unmapped(const TapPiece& expected, const Members& members);
  void note_scale(const TapPiece& expected, const JoinedShards& joined, int averaged_over);
  // Judges `compared`, which may have less noise than the assembly of `joined`, and stores the latter.
  void report(const TapPiece& expected, const JoinedShards& joined, const Assembly& compared);

  const Layout& layout_;
  StoredTaps& reference_;
  Comparison& comparison_;
  TapMatcher::Sink& sink_;
  std::optional<WeightMap> previous_;
  // Where the ranks may average or sum, they must do the same for all parameters. These are the first
  // gradient that was an average, and until then those that were sums.
  std::string averaged_;
  std::vector<TapPiece> summed_;
  // Of any element of the reference's updates so far.
  double largest_step_ = 0;
  // The rank and index of each fused parameter that holds one of the reference's.
  std::set<std::pair<int, size_t>> fused_;
};

}  // namespace lockstep
