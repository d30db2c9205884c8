#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compare/outcome.h"
#include "compare/stored_taps.h"
#include "core/layout.h"
#include "core/placement.h"

namespace lockstep {

// Listed as left out if several ranks make no tap of their own, because they often join their shards there.
inline constexpr std::string_view kAfterLastModule =
    "what happens after the last module, which lockstep.tap() can check";

// Reads what one rank of a script or a recording says about itself, and makes pieces of its taps.
class ScriptRank {
 public:
  // `reference` has as much as is known of the reference, and must outlive this object.
  ScriptRank(Layout layout, const RunNotes& reference);

  // Takes a message with the digests of a model's weights or of the first inputs. False for any other.
  bool take_digests(const Json& message);
  // The reference's name for a tap or a parameter of this rank.
  std::string name_of(const std::string& own) const;
  TapPiece piece_of(const Json& message, Array values) const;
  // If a tap is the result of a model of which only parts are called, returns the name of that output.
  std::optional<std::string> output_for(const std::string& tap) const;

  const Json& weights() const { return weights_; }
  const Json& inputs() const { return inputs_; }

 private:
  void find_renumbered(const Json& digests);

  Layout layout_;
  const RunNotes& reference_;
  // A rank that builds only its own layers or experts numbers them from 0: "blocks.0" may be "blocks.12".
  std::map<std::string, std::string> renumbered_;
  Json weights_ = Json::object();
  Json inputs_;
  // The reference's modules whose weights this rank lacks, as a pipeline stage does.
  std::set<std::string> lacking_;
  // The modules that contain those, and a number for that set.
  std::set<std::string> incomplete_;
  int stage_ = 0;
};

// Says which weights and first inputs of a script differ from the reference's, or returns "".
std::string describe_other_start(const RunNotes& reference, const std::vector<Json>& weights,
                                 const std::vector<Json>& inputs, const std::optional<Divergence>& first);

// The dtype that a script computes in. `counts` has the number of its modules' taps in each floating dtype. A
// third of them in half precision is enough, because autocast leaves the norms and sums in float32.
DType dtype_of_taps(const Json& counts);

}  // namespace lockstep
