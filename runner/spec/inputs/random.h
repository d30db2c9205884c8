#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/placement.h"

namespace lockstep {

// The random numbers of one tensor. Each is a pure function of its index, so a rank can generate only its
// shard. Stored baselines depend on these numbers: changing any of them changes the result format.
class RandomStream {
 public:
  // Values of `sample` for tensors that belong to no sample.
  static constexpr int64_t kSharedInput = -1;
  static constexpr int64_t kWeight = -2;

  RandomStream(int64_t seed, std::string_view name, int64_t sample);

  // These fill `values` with the elements from index `first` onwards.
  void uniform(int64_t first, double low, double high, std::span<float> values) const;
  void normal(int64_t first, double mean, double deviation, std::span<float> values) const;
  // Draws from [low, high), which must not be empty.
  void integers(int64_t first, int64_t low, int64_t high, std::span<int64_t> values) const;

 private:
  uint64_t bits(uint64_t index) const;

  uint64_t key_;
};

// Generates a weight, scaled to keep activations of order one. It is drawn in float32 and rounded to `dtype`.
Array random_weight(int64_t seed, std::string_view name, const Shape& shape, DType dtype,
                    const std::optional<Shard>& shard = std::nullopt);

// Weights whose values cannot be chosen by name and shape alone.
enum class WeightRole : uint8_t {
  // As for random_weight().
  plain,
  running_mean,
  running_variance,
  // [experts, out, in] or [experts, in, out].
  stacked_matrices,
};

Array random_weight_as(WeightRole role, int64_t seed, std::string_view name, const Shape& shape, DType dtype,
                       const std::optional<Shard>& shard = std::nullopt);

}  // namespace lockstep
