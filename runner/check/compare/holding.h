#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/align.h"
#include "core/json.h"

namespace lockstep {

// Which region of one forward's tap each rank held, as declared or inferred. It is stored in the variant's
// file, for `explain` and `diff`.
struct Holding {
  struct Holder {
    int rank = 0;
    Region region;

    bool operator==(const Holder&) const = default;
  };

  Range samples;
  // The whole tap's shape, with all of the forward's samples and without trimmed padding.
  Shape shape;
  // Only the sample axis and the padding; `holders` has the shards.
  Placement placement;
  // In rank order, without those whose piece is empty.
  std::vector<Holder> holders;
  // For a partial sum: the ranks that hold a term other than the first.
  std::vector<int> later_terms;

  // `assembly` must have a version.
  static Holding of(const TapPiece& piece, const Assembly& assembly, std::vector<int> later_terms);
  bool operator==(const Holding&) const = default;
};

// The Holding of each of a run's taps. A model has few distinct ones, and each is stored once.
class HoldingTable {
 public:
  void add(const std::string& tap, const Holding& holding);
  // For the forward that had this sample, or null.
  const Holding* find(const std::string& tap, int64_t sample) const;
  bool empty() const { return distinct_.empty(); }

  Json to_json() const;
  // Null gives an empty table.
  static HoldingTable from_json(const Json& json);

 private:
  std::vector<Holding> distinct_;
  std::map<std::string, std::vector<size_t>> by_tap_;
};

}  // namespace lockstep
