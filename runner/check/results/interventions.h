#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "compare/holding.h"

namespace lockstep {

// What `lockstep explain` has the ranks of one of its own run folders do beyond an ordinary run.
struct Interventions {
  // Each tap is measured, and then replaced by the reference's value.
  struct Replay {
    // Which part of it each rank takes.
    HoldingTable holdings;
    // The taps to leave as they are.
    std::set<std::string> spared;
  };

  // Globs of the values inside modules to tap as well, in every run: "*.attn[keys]".
  std::vector<std::string> probes;
  // The same, in references alone.
  std::vector<std::string> reference_probes;
  // By the run's id.
  std::map<std::string, Replay> replays;

  bool empty() const { return probes.empty() && reference_probes.empty() && replays.empty(); }
};

void write_interventions(const std::filesystem::path& run_folder, const Interventions& interventions);
// Empty for an ordinary run's folder.
Interventions read_interventions(const std::filesystem::path& run_folder);

// A rank's note that it could not replace a tap, and all ranks' notes.
void note_unreplaced(const std::filesystem::path& run_folder, int rank, const std::string& tap);
std::set<std::string> unreplaced_taps(const std::filesystem::path& run_folder, int ranks);

}  // namespace lockstep
