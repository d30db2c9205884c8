#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/align.h"
#include "core/json.h"

namespace lockstep {

// How one forward's tap lay on its ranks, as declared or inferred.
struct Holding {
  struct Holder {
    int rank = 0;
    Region region;

    bool operator==(const Holder&) const = default;
  };

  Range samples;
  // Of the whole, with the forward's samples in it and without what was trimmed.
  Shape shape;
  // It has no shards or spreads: `holders` says that.
  Placement placement;
  // In rank order, without those whose piece is empty.
  std::vector<Holder> holders;
  // Of a partial sum: the ranks that hold a term other than the first.
  std::vector<int> later_terms;

  // `assembly` has a version.
  static Holding of(const TapPiece& piece, const Assembly& assembly, std::vector<int> later_terms);
  bool operator==(const Holding&) const = default;
};

// The holdings of a run's taps. A model has few different ones, and each is kept once.
class HoldingTable {
 public:
  void add(const std::string& tap, const Holding& holding);
  // Of the forward that had this sample, or null.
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
