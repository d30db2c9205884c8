#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "compare/operands.h"
#include "compare/pass.h"

// A large tap is judged where it lies: one rank applies the rules, and asks all ranks for the sums of their
// shards. That can only show that the tap agrees. In any other case its values are fetched, and it is judged
// again as a whole.
namespace lockstep {

// One rank's elements of one sample, without padding.
struct SampleShard {
  int rank = 0;
  // For each axis, in ascending order.
  std::vector<std::vector<Interval>> axes;
  // Ranks with the same elements divide them.
  int replica = 0;
  int replicas = 1;
};

struct SampleShards {
  // The sample's shape as the reference has stored it, and without padding.
  Shape stored;
  Shape measured;
  std::vector<SampleShard> shards;

  // Converts a flat index into `measured` to one into `stored`.
  int64_t stored_index(int64_t index) const;
};

// `outline` is from outline_of(). Returns nothing if the sample is longer than the forward's own axis.
std::optional<SampleShards> shards_of_sample(const TapPiece& piece, const Version& outline, int64_t sample);

// What the ranks are asked for.
struct ShardRequest {
  std::string tap;
  int64_t sample = 0;
  SampleShards where;
  // As in Operands::measure.
  Operand expected = Operand::reference;
  Operand centre = Operand::none;
  Pass pass;
};

// The part that `shard` of `where` stands for. `own` is its rank's piece, and the others are whole samples.
TensorPart part_of(const SampleShards& where, const SampleShard& shard, const Array& own,
                   const Array& expected, const std::optional<Array>& centre);

// Thrown if a rank cannot read its part of a stored run.
class ShardUnreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The pieces of one call, whose values are still on the ranks that computed them.
struct ShardedTap {
  // They have dtypes and shapes, but no bytes.
  std::vector<RankPiece> pieces;
  // As has_varied_rows() of the first piece.
  bool has_varied_rows = false;
  // Compares the pieces of two ranks by their hashes.
  std::function<bool(int, int)> have_same_bytes;
  // Returns the sums of all ranks.
  std::function<PassSums(const ShardRequest&)> run;
  // Returns the pieces with their values. The ranks keep those for as long as a copy of this exists.
  std::function<std::vector<RankPiece>()> fetch;
};

// True if the ranks that hold the same region of `outline` have the same bytes.
bool are_replicas_equal(const ShardedTap& tap, const Version& outline);

// False if neighbouring rows are mostly equal. Such rows agree in any order, so they show none.
bool has_varied_rows(const Array& values);

}  // namespace lockstep
