#include "results/shards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.h"
#include "os/document.h"
#include "results/environment.h"
#include "results/fingerprints.h"
#include "results/run_paths.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kSweepSchema = 1;

fs::path sweep_file(const fs::path& folder) { return RunPaths{folder}.journal() / "sweep.json"; }

std::optional<Selection::Shard> shard_named(const fs::path& folder) {
  const std::string name = (folder / "").lexically_normal().parent_path().filename().string();
  const size_t of = name.rfind("-of-");
  if (!name.starts_with("shard-") || of == std::string::npos || of < 6) return std::nullopt;
  Selection::Shard shard;
  std::from_chars(name.data() + 6, name.data() + of, shard.index);
  std::from_chars(name.data() + of + 4, name.data() + name.size(), shard.count);
  const bool is_valid = shard_name(shard) == name && shard.index >= 0 && shard.index < shard.count;
  return is_valid ? std::optional(shard) : std::nullopt;
}

struct ShardFolder {
  fs::path folder;
  Selection::Shard shard;
  // Shards that have the same key must have the same value.
  Fingerprints fingerprints;
  // The whole sweep, as `not_run`. It is empty for a shard of an older lockstep.
  RunRecord whole;
  std::optional<RunRecord> record;
};

void read_sweep(ShardFolder& part) {
  const fs::path file = sweep_file(part.folder);
  const Json json = read_document(file, kSweepSchema);
  try {
    part.shard = {json.at("shard").get<int>(), json.at("shards").get<int>()};
    if (part.shard.index < 0 || part.shard.index >= part.shard.count)
      throw std::invalid_argument("there is no such shard");
    for (const auto& [name, value] : json.at("fingerprints").items()) value.get_to(part.fingerprints[name]);
    json.at("cases").get_to(part.whole.origin.case_files);
    json.at("set").get_to(part.whole.origin.overrides);
    json.at("device").get_to(part.whole.origin.device);
    for (const Json& each : json.at("combinations"))
      each.at("rerun").get_to(part.whole.combinations.emplace_back(named_combination(each)).rerun);
  } catch (const std::exception& error) {
    throw InputError({file.string()}, std::string("it is damaged: ") + error.what());
  }
}

ShardFolder read_shard(const fs::path& folder) {
  const RunPaths paths{folder};
  ShardFolder part{folder, shard_named(folder).value_or(Selection::Shard{})};
  if (fs::exists(paths.fingerprints())) part.fingerprints = read_fingerprints(paths.fingerprints());
  // This one covers only the shard's own combinations. read_sweep() gives that of the whole sweep.
  part.fingerprints.erase(kSelectionFingerprint);
  if (fs::exists(sweep_file(folder))) read_sweep(part);
  if (fs::exists(paths.record())) part.record = read_run_record(folder);
  return part;
}

void check_same_sweep(const std::vector<ShardFolder>& parts) {
  const auto reject = [](const ShardFolder& a, const ShardFolder& b, const std::string& why) {
    throw InputError({},
                     fmt::format("cannot merge {} and {}: {}", a.folder.string(), b.folder.string(), why));
  };
  std::map<int, const ShardFolder*> by_index;
  std::map<std::string, const ShardFolder*> by_fingerprint;
  std::map<std::string, const ShardFolder*> by_combination;
  for (const ShardFolder& part : parts) {
    if (part.shard.count != parts.front().shard.count)
      reject(parts.front(), part,
             "they are of different sweeps, which were split into different numbers of shards");
    if (const auto [other, is_new] = by_index.emplace(part.shard.index, &part); !is_new)
      reject(*other->second, part, fmt::format("shard {} is duplicated", part.shard.index));
    for (const auto& [name, fingerprint] : part.fingerprints) {
      const ShardFolder& other = *by_fingerprint.emplace(name, &part).first->second;
      if (other.fingerprints.at(name) != fingerprint)
        reject(other, part, fmt::format("they are of different sweeps, as {} differs", name));
    }
    if (!part.record) continue;
    for (const CombinationRecord& each : part.record->combinations) {
      if (const auto [other, is_new] = by_combination.emplace(each.id, &part); !is_new)
        reject(*other->second, part, fmt::format("{} is duplicated", each.id));
    }
  }
}

// Why the sweep is not complete, or "". `parts` is sorted.
std::string why_incomplete(const std::vector<ShardFolder>& parts) {
  constexpr size_t kListed = 8;
  const int count = parts.front().shard.count;
  std::vector<std::string> gaps;
  auto part = parts.begin();
  for (int index = 0; index < count && gaps.size() <= kListed; ++index) {
    const std::string name = shard_name({index, count});
    if (part == parts.end() || part->shard.index != index) {
      gaps.push_back(name + " is missing");
      continue;
    }
    if (!part->record) {
      gaps.push_back(name + " is unfinished: it has no run.json");
    } else if (!part->record->stopped.empty()) {
      gaps.push_back(fmt::format("{} is unfinished: {}", name, part->record->stopped));
    }
    ++part;
  }
  if (gaps.size() > kListed) gaps.back() = "and more";
  return fmt::format("{}", fmt::join(gaps, "; "));
}

void add_shard(RunRecord part, const fs::path& relative, RunRecord& merged) {
  merge_environment(part.environment, merged.environment);
  // Shards run side by side.
  merged.seconds = std::max(merged.seconds, part.seconds);
  merged.ended = std::max(merged.ended, part.ended);
  const auto move = [&](std::optional<std::string>& file) {
    if (file) file = (relative / *file).string();
  };
  for (CombinationRecord& each : part.combinations) {
    for (auto* file : {&each.activations, &each.reference, &each.oracle}) move(*file);
    if (each.twin) move(each.twin->activations);
    merged.combinations.push_back(std::move(each));
  }
}

// Puts the combinations in the sweep's order, and adds those that no shard has.
void add_missing(const RunRecord& whole, RunRecord& merged) {
  merged.origin = whole.origin;
  std::vector<CombinationRecord> all = whole.combinations;
  std::map<std::string, size_t> places;
  for (size_t place = 0; place < all.size(); ++place) {
    places[all[place].id] = place;
    all[place].verdict = {Status::not_run, "its shard is missing or unfinished"};
  }
  for (CombinationRecord& each : merged.combinations) {
    const auto place = places.find(each.id);
    (place == places.end() ? all.emplace_back() : all[place->second]) = std::move(each);
  }
  merged.combinations = std::move(all);
}

}  // namespace

std::string shard_name(const Selection::Shard& shard) {
  return fmt::format("shard-{}-of-{}", shard.index, shard.count);
}

bool is_shard_folder(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_directory(folder, ignored) &&
         (shard_named(folder) || fs::exists(sweep_file(folder), ignored));
}

std::vector<fs::path> shard_folders(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (is_shard_folder(entry.path())) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

void write_sweep(const fs::path& folder, const Selection::Shard& shard, const RunRecord& whole,
                 const std::vector<const Case*>& cases) {
  Json combinations = Json::array();
  std::string ids;
  for (const CombinationRecord& each : whole.combinations) {
    combinations.emplace_back(combination_json(each.id, each.case_name, each.cell))["rerun"] = each.rerun;
    ids += each.id + "\n";
  }
  Fingerprints fingerprints = case_fingerprints(cases);
  fingerprints[kSelectionFingerprint] = text_fingerprint(ids);
  write_document(sweep_file(folder), {{"schema", kSweepSchema},
                                      {"shard", shard.index},
                                      {"shards", shard.count},
                                      {"fingerprints", fingerprints},
                                      {"cases", whole.origin.case_files},
                                      {"set", whole.origin.overrides},
                                      {"device", whole.origin.device},
                                      {"combinations", std::move(combinations)}});
}

SavedRun merge_shards(const std::vector<fs::path>& shards, const fs::path& folder) {
  std::vector<ShardFolder> parts;
  parts.reserve(shards.size());
  RunRecord whole;
  for (const fs::path& shard : shards) {
    // One copy of the whole sweep is enough, and a job array may have hundreds of shards.
    RunRecord own = std::exchange(parts.emplace_back(read_shard(shard)).whole, {});
    if (whole.combinations.empty()) whole = std::move(own);
  }
  std::ranges::stable_sort(parts, {}, [](const ShardFolder& part) { return part.shard.index; });
  check_same_sweep(parts);

  SavedRun saved{folder, {.stopped = why_incomplete(parts)}, shards};
  for (ShardFolder& part : parts) {
    if (!part.record) continue;
    const fs::path relative = part.folder.parent_path() == (folder / "").parent_path()
                                  ? part.folder.filename()
                                  : fs::relative(fs::absolute(part.folder), fs::absolute(folder));
    add_shard(std::move(*part.record), relative, saved.record);
  }
  add_missing(whole, saved.record);
  return saved;
}

}  // namespace lockstep
