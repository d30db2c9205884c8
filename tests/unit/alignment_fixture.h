#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "cases/python_spec.h"
#include "core/layout.h"

// The alignment tests describe what a Python engine returned, and check only what lockstep decides about it.
// decide() is the only code that calls the aligner, so the tests hold for any way of aligning.
namespace lockstep::alignment_test {

// One tensor for each rank of the layout, in rank order.
using Pieces = std::vector<Array>;

// Tests give exact float64 values. decide() adds the rounding noise of the dtype to each side.
struct Tap {
  std::string name;
  // One tensor for each sample. Empty for a call that only the engine makes.
  std::vector<Array> reference;
  // Empty if the engine never calls the module, and Array() for a rank that does not.
  Pieces pieces;
  // For a padded tap, each sample of `reference` without its padded positions.
  std::vector<Array> unpadded;
  // The placement that the pieces carry themselves, as DTensors do, by layout axis.
  std::map<std::string, Spread> declared;
  bool is_stage_result = false;
};

// One batch, which holds all samples.
struct Scenario {
  Layout layout;
  // In the order in which the modules run.
  std::vector<Tap> taps;
  std::vector<StatedPlacement> stated;
  // The padded dim, if there is one.
  std::optional<Dim> padded;
  bool trim = false;
  // False if the reference cannot run without padding, so that only `stated` can locate it.
  bool reference_runs_unpadded = true;
  // How much may wait in memory for the end of the forward.
  size_t budget_bytes = SIZE_MAX / 4;
};

enum class Decision : uint8_t { agrees, diverges, not_compared };

struct Decisions {
  std::map<std::string, Decision> taps;
  // "mlp sample 0 ranks [1]", or "none".
  std::string first_divergence;
  std::string detail;
  // How each tap's inferred placement is described.
  std::map<std::string, std::string> inferred;
  // Each sample of each tap that could be assembled, without its padding.
  std::map<std::string, std::vector<Array>> assembled;
};

Decisions decide(const Scenario& scenario, DType dtype);

// The parameter is the dtype that both sides compute in.
class AlignmentTest : public testing::TestWithParam<DType> {
 protected:
  // Returns different values on each call, and the same ones in each run of a test.
  Array random(const Shape& shape);
  // Returns `count` terms that add up to `sum`.
  Pieces partial_sums(const Array& sum, int count);
  // Scales the values by a little more than rounding could.
  static Array slightly_wrong(const Array& values);

  // Axis 0 of `batch` holds the reference's samples.
  Tap& add(const std::string& name, const Array& batch, Pieces pieces);
  // Adds a tap that is replicated within each forward. If `is_correct` is false, it is wrong on every rank.
  void add_replicated(const std::string& name, bool is_correct = true);
  // Adds a tap of shape [samples, before + padded dim + after, 16], and returns the engine's batch for the
  // caller to distribute. It is trimmed if the scenario is, and has other values in the padding.
  Array add_padded(const std::string& name, bool on_left, int64_t before = 0, int64_t after = 0);
  Pieces& last_pieces() { return scenario.taps.back().pieces; }

  Decisions decisions() const { return decide(scenario, GetParam()); }
  // Adds a correct output unless there is one, and checks each tap's decision and assembled values.
  void expect_all_agree();
  // Adds a wrong output unless there is one, as a fault in an earlier module would cause.
  std::string first_divergence();

  Scenario scenario;
  int64_t samples = 1;

 private:
  uint32_t seed_ = 0;
};

Array filled(const Shape& shape, double value);
Array concat(const std::vector<Array>& parts, int axis);
Pieces replicate(const Array& values, int count);
// As torch.tensor_split.
Pieces split(const Array& values, int axis, int count);
Pieces split_sizes(const Array& values, int axis, const std::vector<int64_t>& sizes);
// Gives each rank its part of each segment.
Pieces split_joint(const Array& values, int axis, const std::vector<int64_t>& segments, int count);

// Distributes each piece further, over an inner layout axis.
template <typename Distribute>
Pieces for_each_piece(const Pieces& outer, const Distribute& distribute) {
  Pieces all;
  for (const Array& piece : outer) std::ranges::copy(distribute(piece), std::back_inserter(all));
  return all;
}

inline Spread shard(int axis, std::vector<int64_t> segments = {}) {
  return {Spread::Kind::shard, axis, std::move(segments)};
}

inline std::string dtype_name(const testing::TestParamInfo<DType>& info) {
  return std::string(name_of(info.param));
}

}  // namespace lockstep::alignment_test
