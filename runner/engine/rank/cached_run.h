#pragma once

#include <optional>
#include <string>

#include "rank/execution.h"
#include "results/reference_cache.h"

namespace lockstep {

// False for other runs, and for code that loads its own weights, which it may read in ways that cannot be
// seen.
bool is_reusable_reference(const Execution& execution);

// Takes a reference, an oracle or a jitter run from --cache, or else adds it once it has run.
//
// Its key has the case without what only variants use, the files that the case names, lockstep itself and the
// machine. What the model's code turns out to read is checked besides. The key of an oracle or a jitter run
// also has the checksums of the reference's tensors, so it is never paired with another reference.
class CachedRun {
 public:
  // Collective. The arguments must outlive this object. `reference` is the run's reference, which has ended,
  // or null for a reference. `environment` is the rank's, as in run.json.
  CachedRun(ReferenceCache& cache, const Execution& execution, const Run* reference, const Json& environment);

  // These are collective.
  std::optional<Executed> restore();
  Executed with_storing(Executed executed) const;

 private:
  ReferenceCache& cache_;
  const Execution& execution_;
  // Only rank 0 has it.
  std::string key_;
};

}  // namespace lockstep
