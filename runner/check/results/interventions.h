#pragma once

// Extra instructions that `lockstep explain` stores in its own run folders, for the ranks to follow.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "compare/shard_map.h"

namespace lockstep {

struct Interventions {
  // Each tap is measured, and then replaced by the reference's value.
  struct Replay {
    // The part of the reference's value that each rank takes.
    ShardMapTable shard_maps;
    // The taps that are not replaced.
    std::set<std::string> spared;
  };

  // Globs of values inside modules that every run also taps, such as "*.attn[keys]".
  std::vector<std::string> probes;
  // Keyed by run id.
  std::map<std::string, Replay> replays;
  // The `tap` and the `samples` whose operators a Python model's reference and variant trace, and the name of
  // the case that is the `control`. Or null.
  Json trace;

  bool empty() const { return probes.empty() && replays.empty() && trace.is_null(); }
};

void write_interventions(const std::filesystem::path& run_folder, const Interventions& interventions);
// Empty for an ordinary run's folder.
Interventions read_interventions(const std::filesystem::path& run_folder);

// The folder for the operator traces of a case's reference or variant.
std::filesystem::path trace_folder(const std::filesystem::path& run_folder, const std::string& case_name,
                                   bool is_variant);

// Records that a rank could not replace `tap`.
void note_unreplaced(const std::filesystem::path& run_folder, int rank, const std::string& tap);
// Returns the taps that any rank could not replace.
std::set<std::string> unreplaced_taps(const std::filesystem::path& run_folder, int ranks);

}  // namespace lockstep
