#pragma once

#include <map>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "core/json.h"

namespace lockstep {

// Which region of one forward's tap each rank held, as declared or inferred. It is stored in the variant's
// file, for `explain` and `diff`.
struct ShardMap {
  Range samples;
  // The whole tap's shape, with all of the forward's samples and without trimmed padding.
  Shape shape;
  // Only the sample axis and the padding; `holders` has the shards.
  Placement placement;
  // In rank order, without those whose piece is empty.
  std::vector<RankRegion> holders;
  // For a partial sum: the ranks that hold a term other than the first.
  std::vector<int> later_terms;
  // As in JudgedRows.
  double scale = 1;

  // `assembly` must have a version.
  static ShardMap of(const TapPiece& piece, const Assembly& assembly, std::vector<int> later_terms);
  bool operator==(const ShardMap&) const = default;
};

// The ShardMap of each of a run's taps. A model has few distinct ones, and each is stored once.
class ShardMapTable {
 public:
  void add(const std::string& tap, const ShardMap& shard_map);
  // For the forward that had this sample, or null.
  const ShardMap* find(const std::string& tap, int64_t sample) const;
  bool empty() const { return distinct_.empty(); }

  Json to_json() const;
  // Null gives an empty table.
  static ShardMapTable from_json(const Json& json);

 private:
  std::vector<ShardMap> distinct_;
  std::map<std::string, std::vector<size_t>> by_tap_;
};

}  // namespace lockstep
