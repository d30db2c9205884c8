#pragma once

#include <map>
#include <set>
#include <string>

#include "gradients/gradient_scale.h"
#include "gradients/input_gradient.h"
#include "gradients/parameter_judge.h"

namespace lockstep {

// The part of a Judge that takes gradients and updates. It hands its rows to the Judge's sink.
//
// The gradients of modules are divided by their scale, and then aligned as forward taps are. They have a
// TapMatcher of their own, because the gradient of a replicated tensor may lie otherwise than the tensor.
class GradientJudge final : private TapMatcher::Sink {
 public:
  // The references must outlive this object.
  GradientJudge(const Aligner& aligner, StoredTaps& reference, Comparison& comparison, TapMatcher::Sink& sink,
                const std::filesystem::path& temporary_folder, bool has_step);

  // Takes pieces of the gradient of a module or an input.
  void add(std::vector<RankPiece> pieces);
  // As TapMatcher::add_shards().
  bool add_shards(const ShardedTap& tap);
  // Call after each batch, and before its parameters. `forward` must have been flushed.
  void flush(Range batch, TapMatcher& forward);
  void add_parameter(const ParameterGroup& group, Range batch) { parameters_.add(group, batch); }

 private:
  void add_by_position(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                       JudgedRows rows) override;
  void add_by_value(MatchedTap tap) override;
  std::set<double> loss_scales(int forward, Range batch) const;
  void mark_as_guessed(JudgedRows& judged);

  const Layout& layout_;
  StoredTaps& reference_;
  TapMatcher::Sink& sink_;
  bool has_step_;
  ReferenceCalls calls_;
  GradientScales scales_;
  // By first_call_of(), and then by forward: the scales of a tap's pieces in this batch.
  std::map<std::string, std::map<int, std::set<double>>> scales_by_tap_;
  // The taps and forwards among those for which no scale was found, so that 1 was assumed.
  std::set<std::pair<std::string, int>> assumed_;
  TapMatcher modules_;
  InputGradients inputs_;
  ParameterJudge parameters_;
};

}  // namespace lockstep
