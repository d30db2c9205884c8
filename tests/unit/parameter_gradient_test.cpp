#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "compare/array_math.h"
#include "gradients/parameter_judge.h"
#include "inputs/random.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class NotesOnly final : public StoredTaps {
 public:
  const std::vector<std::string>& order() const override { return order_; }
  std::optional<Array> tap(int64_t /*sample*/, const std::string& /*name*/) override { return std::nullopt; }
  std::optional<Array> weight(const std::string& name) const override {
    return weights.contains(name) ? std::optional(weights.at(name)) : std::nullopt;
  }

  std::map<std::string, Array> weights;

 private:
  std::vector<std::string> order_;
};

// Describes a reference's parameters and each rank's, and returns the first divergence.
class ParameterGradient : public testing::TestWithParam<DType>, private TapMatcher::Sink {
 protected:
  // Takes a rank and a whole weight or gradient.
  using Cut = std::function<Array(int, const Array&)>;

  Array random(const Shape& shape) {
    const Array values(DType::float32, shape);
    RandomStream(0, "values", draws_++).normal(0, 0, 1, values.as<float>());
    return values;
  }

  // Returns its gradient.
  Array add_to_reference(const std::string& name, const Array& weight) {
    const Array exact = random(weight.shape());
    base_.weights[name] = weight.cast(GetParam());
    notes_.parameters[name] = name;
    notes_.trained.insert(name);
    reference_.put(0, "grad:" + name, exact.cast(GetParam()));
    oracle_.put(0, "grad:" + name, exact.cast(widened(GetParam())));
    return exact;
  }

  void add_to_rank(int rank, const std::string& name, const Array& weight,
                   const std::optional<Array>& gradient) {
    listed.resize(layout.ranks());
    values.resize(layout.ranks());
    listed[rank].push_back({{name}, weight.shape(), gradient.has_value(), false, true, true});
    values[rank].push_back({weight.cast(GetParam())});
    if (gradient) values[rank].back().gradient = gradient->cast(GetParam());
  }

  void add(const std::string& name, const Array& weight, const Cut& cut) {
    const Array gradient = add_to_reference(name, weight);
    for (int rank = 0; rank < layout.ranks(); ++rank)
      add_to_rank(rank, name, cut(rank, weight), cut(rank, gradient));
  }

  void add_replicated(const std::string& name) {
    add(name, random({64}), [](int /*rank*/, const Array& whole) { return whole; });
  }

  // Makes the latest gradients of two ranks the terms of their sum.
  void split_into_terms() {
    const Array whole = last_gradient(0);
    last_gradient(0) = with_zeros(whole, alternating(whole, 0));
    last_gradient(1) = with_zeros(whole, alternating(whole, 1));
  }

  Array& last_gradient(int rank) { return values[rank].back().gradient.value(); }

  std::string verdict() {
    Comparison comparison({.dtype = GetParam()}, reference_, &oracle_);
    comparison_ = &comparison;
    ParameterJudge judge(layout, reference_, comparison, *this);
    for (ParameterGroup& group : group_parameters(listed, notes_)) {
      for (ParameterGroup::Member& member : group.members) member.values = values[member.rank][member.index];
      judge.add(group, {0, 1});
    }
    const Outcome outcome = comparison.finish();
    comparison_ = nullptr;
    if (outcome.divergence) return outcome.divergence->tap + ": " + outcome.divergence->detail;
    return outcome.compared == std::ssize(notes_.trained) ? "pass" : "not compared";
  }

  Layout layout{.tp = 2};
  std::vector<std::vector<ListedParameter>> listed;
  std::vector<std::vector<ParameterValues>> values;

 private:
  static Array alternating(const Array& like, int start) {
    const Array flags = Array::zeros(DType::uint8, like.shape());
    for (int64_t i = start; i < like.size(); i += 2) flags.as<uint8_t>()[i] = 1;
    return flags;
  }
  void add_by_position(const std::vector<RankPiece>& /*pieces*/, const Aligned& /*aligned*/,
                       JudgedRows rows) override {
    comparison_->enter(rows);
  }
  void add_by_value(MatchedTap /*tap*/) override { FAIL(); }

  NotesOnly base_;
  MemoryTaps reference_{base_};
  MemoryTaps oracle_{base_};
  BackwardNotes notes_;
  Comparison* comparison_ = nullptr;
  int64_t draws_ = 0;
};

Array half_of_rows(int rank, const Array& whole) {
  return whole.take(0, {split_range(whole.shape()[0], 2, rank)});
}
Array packed_rows(int rank, const Array& whole) { return whole.take(0, split_segments({16, 8, 8}, 2, rank)); }

TEST_P(ParameterGradient, ShardsAreFoundByTheirWeights) {
  layout = {.dp = 2, .tp = 2};
  add("grid.weight", random({10, 12}), [](int rank, const Array& whole) {
    return whole.take(0, {split_range(10, 2, rank / 2)}).take(1, {split_range(12, 2, rank % 2)});
  });
  add("packed.weight", random({32, 8}),
      [](int rank, const Array& whole) { return packed_rows(rank % 2, whole); });
  add("reversed.weight", random({8, 8}),
      [](int rank, const Array& whole) { return half_of_rows(1 - (rank % 2), whole); });
  add("flat.weight", random({9, 7}),
      [](int rank, const Array& whole) { return whole.reshaped({63}).take(0, {split_range(63, 4, rank)}); });
  EXPECT_EQ(verdict(), "pass");
}

TEST_P(ParameterGradient, ABiasOfZerosLiesAsItsWeightDoes) {
  add("qkv.weight", random({32, 8}), packed_rows);
  add("qkv.bias", Array::zeros(DType::float32, {32}), packed_rows);
  EXPECT_EQ(verdict(), "pass");
}

TEST_P(ParameterGradient, TheRightValuesOnTheWrongRankDiverge) {
  add("up.weight", random({16, 8}), half_of_rows);
  std::swap(last_gradient(0), last_gradient(1));
  EXPECT_THAT(verdict(), StartsWith("grad:up.weight: noise ratio"));
}

TEST_P(ParameterGradient, ASumIsNeverInferred) {
  add_replicated("norm.weight");
  split_into_terms();
  EXPECT_THAT(verdict(), StartsWith("grad:norm.weight: it is not summed over tp"));
  for (auto& own : listed) own.back().summed_axes = {"tp"};
  EXPECT_EQ(verdict(), "pass");
}

TEST_P(ParameterGradient, EveryCopyOfAnOverlapIsChecked) {
  const Cut shares_keys = [](int rank, const Array& whole) {
    return whole.take(0, {split_range(16, 2, rank), {16, 24}});
  };
  add("qkv.weight", random({24, 8}), shares_keys);
  EXPECT_EQ(verdict(), "pass");
  for (const int rank : {0, 1}) {
    const Array right = last_gradient(rank);
    last_gradient(rank) = copy_of(right);
    put(random({1, 8}).cast(GetParam()), {{{15, 16}}, {{0, 8}}}, last_gradient(rank));
    EXPECT_THAT(verdict(), HasSubstr("it is different between replicas"));
    last_gradient(rank) = right;
  }
}

TEST_P(ParameterGradient, AWrongScaleIsNamed) {
  add("up.weight", random({16, 8}), half_of_rows);
  for (const int rank : {0, 1}) last_gradient(rank) = multiplied(last_gradient(rank), 2);
  EXPECT_THAT(verdict(), HasSubstr("it is too large by the number of ranks, 2"));
  for (const int rank : {0, 1}) last_gradient(rank) = multiplied(last_gradient(rank), 0.125);
  EXPECT_THAT(verdict(), HasSubstr("it is too small by a factor of 4"));
}

TEST_P(ParameterGradient, AnAverageOrASumMustBeTheSameThroughout) {
  for (const char* name : {"first.weight", "second.weight"}) {
    add(name, random({16, 8}), half_of_rows);
    for (auto& own : listed) own.back().averaged_over = 2;
  }
  EXPECT_EQ(verdict(), "pass");
  for (auto& own : values) own.back().gradient = multiplied(own.back().gradient.value(), 0.5);
  EXPECT_THAT(verdict(), HasSubstr("grad:first.weight: it is too large"));
  for (auto& own : values) own.front().gradient = multiplied(own.front().gradient.value(), 0.5);
  EXPECT_EQ(verdict(), "pass");
  for (auto& own : values) own.back().gradient = multiplied(own.back().gradient.value(), 2);
  EXPECT_THAT(verdict(), HasSubstr("grad:second.weight: it is too large"));
}

TEST_P(ParameterGradient, AReplicaWithoutAGradientDivergesUnlessItsRankNeverUsedIt) {
  add_replicated("norm.weight");
  last_gradient(1) = Array::zeros(GetParam(), {64});
  EXPECT_THAT(verdict(), HasSubstr("it is zero on rank 1"));
  values[1].back().gradient.reset();
  listed[1].back().has_gradient = false;
  EXPECT_THAT(verdict(), HasSubstr("it is missing on rank 1"));
  listed[1].back().was_called = false;
  EXPECT_EQ(verdict(), "pass");
}

TEST_P(ParameterGradient, APipelineStageMustTrainTheLayersThatItRuns) {
  layout = {.other_axes = {{"pp", 2}}};
  add_replicated("embed.weight");
  values[0].back().gradient.reset();
  listed[0].back().has_gradient = false;
  EXPECT_THAT(verdict(), HasSubstr("it is missing on rank 0"));
  listed[0].back().is_in_leaf = false;
  EXPECT_EQ(verdict(), "pass");
}

TEST_P(ParameterGradient, OneThatOnlyOneSideHasDiverges) {
  add_replicated("norm.weight");
  add_to_rank(1, "frozen.weight", random({4, 4}), Array::zeros(DType::float32, {4, 4}));
  EXPECT_EQ(verdict(), "pass");
  last_gradient(1) = random({4, 4});
  EXPECT_THAT(verdict(), StartsWith("grad:frozen.weight: only the variant has this gradient"));
  add_to_reference("lost.weight", random({8, 8}));
  EXPECT_THAT(verdict(), StartsWith("grad:lost.weight: it is missing, as the variant has no such parameter"));
}

TEST_P(ParameterGradient, AFusedParameterStandsForItsParts) {
  layout = {};
  const Array weight = random({16, 8});
  Array gradient(DType::float32, {16, 8});
  for (const int part : {0, 1}) {
    const std::string name = part == 0 ? "attn.q.weight" : "attn.k.weight";
    put(add_to_reference(name, half_of_rows(part, weight)), {{split_range(16, 2, part)}, {{0, 8}}}, gradient);
    add_to_rank(0, name, half_of_rows(part, weight), std::nullopt);
  }
  add_to_rank(0, "attn.qk.weight", weight, gradient);
  EXPECT_EQ(verdict(), "pass");
  last_gradient(0) = last_gradient(0).take(0, {{0, 8}, {0, 8}});
  EXPECT_THAT(verdict(), StartsWith("grad:attn.k.weight"));
}

TEST_P(ParameterGradient, AShardThatCannotBePlacedIsNoPass) {
  add_to_reference("up.weight", random({16, 8}));
  for (const int rank : {0, 1}) add_to_rank(rank, "up.weight", random({5, 3}), random({5, 3}));
  EXPECT_EQ(verdict(), "not compared");
}

INSTANTIATE_TEST_SUITE_P(, ParameterGradient, testing::Values(DType::float32, DType::bfloat16),
                         [](const auto& each) { return std::string(name_of(each.param)); });

}  // namespace
}  // namespace lockstep
