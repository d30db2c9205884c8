#pragma once

// Recomputes a built-in family's attention from the reference's probes, so that attention_fits.cpp
// can test which change (a wrong mask, scale or merge) reproduces the variant's output.

#include <optional>
#include <span>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// Online softmax: the weighted mean of vectors that are added one at a time.
class SoftmaxAverage {
 public:
  explicit SoftmaxAverage(int64_t channels) : sum_(channels) {}

  // An empty `value` counts as zeros.
  void add(double score, double weight, std::span<const double> value);
  bool empty() const { return total_ == 0; }
  std::vector<double> result() const;

 private:
  std::vector<double> sum_;
  double total_ = 0;
  double max_score_ = 0;
};

// How many times each key is counted, with 0 for a masked key. The extra last entry is for the "empty key",
// which has score 0 and no value. It models a kernel that gives weight to a fully masked block.
using KeyWeights = std::vector<double>;

// The reference's attention for one sample.
class ReferenceAttention {
 public:
  struct Query {
    // token * heads + head.
    int64_t index = 0;
    std::span<const double> result;
  };

  // Returns nothing unless the tap is a contiguous slice of a probed attention output, and some key mask
  // reproduces that output.
  static std::optional<ReferenceAttention> load(const DivergedTap& diverged, const TapGrid& grid);

  int64_t keys() const { return key_count_; }
  int64_t channels() const { return channels_; }
  const KeyWeights& mask() const { return mask_; }

  // Picks at most a few hundred queries, evenly from `rows` and from the heads that contain one of `columns`.
  std::vector<Query> queries_in(const std::vector<GridRow>& rows, const std::vector<bool>& columns) const;
  // Adds the keys of `owner` to `average`, with their scores multiplied by `scale`. `owner` may be another
  // sample's attention.
  void attend(const Query& query, const ReferenceAttention& owner, const KeyWeights& weights, double scale,
              SoftmaxAverage& average) const;
  std::vector<double> result(const Query& query, const KeyWeights& weights, double scale = 1) const;
  double residual(const std::vector<Query>& queries, const KeyWeights& weights, double scale = 1) const;

  // Finds integer key weights that reproduce the queries' results with a residual of at most `limit`.
  std::optional<KeyWeights> fit_weights(const std::vector<Query>& queries, double limit) const;

 private:
  double score(const Query& query, const ReferenceAttention& owner, int64_t key) const;
  std::span<const double> at(const std::vector<double>& all, int64_t token, int64_t head) const;
  void group_keys(const DivergedTap& diverged);
  // Returns, for each group of keys, its least-squares weight and its largest softmax share in any query.
  std::pair<std::vector<double>, std::vector<double>> solve(const std::vector<Query>& queries) const;

  int64_t key_count_ = 0;
  int64_t heads_ = 0;
  int64_t channels_ = 0;
  // The index of the tap's first query.
  int64_t first_query_ = 0;
  std::vector<double> queries_;
  std::vector<double> keys_;
  std::vector<double> values_;
  KeyWeights mask_;
  // Ranges of keys that are assumed to have equal weights. Each key has its own range unless there are many
  // keys. The empty key is last.
  std::vector<Range> groups_;
};

}  // namespace lockstep::explain
