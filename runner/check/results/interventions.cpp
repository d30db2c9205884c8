#include "results/interventions.h"

#include <fmt/format.h>

#include <sstream>

#include "os/document.h"
#include "os/file_io.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kInterventionSchema = 1;

fs::path interventions_file(const fs::path& run_folder) {
  return RunPaths{run_folder}.journal() / "interventions.json";
}

fs::path unreplaced_file(const fs::path& run_folder, int rank) {
  return RunPaths{run_folder}.journal() / fmt::format("unreplaced-{}.txt", rank);
}

}  // namespace

void write_interventions(const fs::path& run_folder, const Interventions& interventions) {
  Json json{{"schema", kInterventionSchema}, {"probes", interventions.probes}, {"replays", Json::object()}};
  for (const auto& [run, replay] : interventions.replays)
    json["replays"][run] = {{"placements", replay.shard_maps.to_json()}, {"spared", replay.spared}};
  write_document(interventions_file(run_folder), json);
}

Interventions read_interventions(const fs::path& run_folder) {
  if (!fs::exists(interventions_file(run_folder))) return {};
  const Json json = read_document(interventions_file(run_folder), kInterventionSchema);
  Interventions interventions{json.at("probes").get<std::vector<std::string>>()};
  for (const auto& entry : json.at("replays").items()) {
    interventions.replays[entry.key()] = {ShardMapTable::from_json(entry.value().at("placements")),
                                          entry.value().at("spared").get<std::set<std::string>>()};
  }
  return interventions;
}

void note_unreplaced(const fs::path& run_folder, int rank, const std::string& tap) {
  append_to_file(unreplaced_file(run_folder, rank), tap + "\n");
}

std::set<std::string> unreplaced_taps(const fs::path& run_folder, int ranks) {
  std::set<std::string> taps;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(unreplaced_file(run_folder, rank))) continue;
    std::istringstream lines(read_file(unreplaced_file(run_folder, rank)));
    for (std::string tap; std::getline(lines, tap);) taps.insert(tap);
  }
  return taps;
}

}  // namespace lockstep
