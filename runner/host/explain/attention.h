#pragma once

#include <optional>
#include <span>
#include <vector>

#include "explain/diverged_tap.h"

namespace lockstep::explain {

// A softmax-weighted mean of vectors that come one at a time.
class Blend {
 public:
  explicit Blend(int64_t channels) : sum_(channels) {}

  // An empty `value` counts as zeros.
  void add(double score, double weight, std::span<const double> value);
  bool empty() const { return total_ == 0; }
  std::vector<double> result() const;

 private:
  std::vector<double> sum_;
  double total_ = 0;
  double top_ = 0;
};

// How often each key counts: 0 for a masked one. The last entry is for a key with score 0 and no value,
// which is what a kernel makes of a block that is all masked.
using KeyWeights = std::vector<double>;

// One sample's attention in the reference, from the probes beside a tap that holds its result.
class Attention {
 public:
  struct Query {
    // Counts tokens and heads together.
    int64_t index = 0;
    std::span<const double> result;
  };

  // Nothing unless the tap is a stretch of that result, and a mask of keys reproduces it.
  static std::optional<Attention> behind(const DivergedTap& scene, const TapGrid& grid);

  int64_t keys() const { return key_count_; }
  int64_t channels() const { return channels_; }
  const KeyWeights& mask() const { return mask_; }

  // At most a few hundred, spread evenly over these rows of the tap and the heads with one of these columns.
  std::vector<Query> queries_in(const std::vector<Row>& rows, const std::vector<bool>& columns) const;
  // Adds the keys of `owner`, which may be another sample's attention, with their scores times `scale`.
  void attend(const Query& query, const Attention& owner, const KeyWeights& weights, double scale,
              Blend& blend) const;
  std::vector<double> result(const Query& query, const KeyWeights& weights, double scale = 1) const;
  double residual(const std::vector<Query>& queries, const KeyWeights& weights, double scale = 1) const;

  // The whole numbers that give these results to within `limit`, if there are any.
  std::optional<KeyWeights> weights_giving(const std::vector<Query>& queries, double limit) const;

 private:
  double score(const Query& query, const Attention& owner, int64_t key) const;
  std::span<const double> at(const std::vector<double>& all, int64_t token, int64_t head) const;
  void group_keys(const DivergedTap& scene);
  // For each group of keys: the least-squares weight, and its largest share in any query.
  std::pair<std::vector<double>, std::vector<double>> solve(const std::vector<Query>& queries) const;

  int64_t key_count_ = 0;
  int64_t heads_ = 0;
  int64_t channels_ = 0;
  // The query at which the tap starts.
  int64_t first_query_ = 0;
  std::vector<double> queries_;
  std::vector<double> keys_;
  std::vector<double> values_;
  KeyWeights mask_;
  // Keys that are taken to count alike. Each is on its own unless there are many. The empty key is last.
  std::vector<Range> groups_;
};

}  // namespace lockstep::explain
