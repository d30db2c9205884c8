// Detects drift: a reference that computes different values than it did in the baseline.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <cmath>
#include <map>
#include <set>

#include "cases/load.h"
#include "compare/measure.h"
#include "core/tap_key.h"
#include "history/baseline.h"
#include "inputs/case_files.h"
#include "results/fingerprints.h"
#include "results/run_files.h"
#include "results/run_paths.h"
#include "store/activation_index.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A reference in one of the two runs.
struct ReferenceFile {
  ActivationIndex index;
  RunPaths paths;
};

std::optional<Sketch> sketch_in(const ActivationIndex& index, const TensorKey& key) {
  const ActivationIndex::Entry& entry = index.entries.at(key);
  if (entry.digest.sketch || !entry.is_kept) return entry.digest.sketch;
  return sketch_of(read_tensor(index, key));
}

std::optional<double> size_of_change(const ActivationIndex& before, const ActivationIndex& now,
                                     const TensorKey& key, bool& estimated) {
  const ActivationIndex::Entry& old_entry = before.entries.at(key);
  const ActivationIndex::Entry& new_entry = now.entries.at(key);
  if (old_entry.digest.matches(new_entry.digest)) return 0;
  if (old_entry.digest.shape != new_entry.digest.shape ||
      is_complex(old_entry.digest.dtype) != is_complex(new_entry.digest.dtype))
    return std::nullopt;
  if (old_entry.is_kept && new_entry.is_kept) {
    const double change =
        measure(read_tensor(before, key), read_tensor(now, key), std::nullopt, {.rule = Rule::bitwise})
            .relative_error;
    return std::isfinite(change) ? std::optional(change) : std::nullopt;
  }
  const std::optional<Sketch> earlier = sketch_in(before, key);
  const std::optional<Sketch> later = sketch_in(now, key);
  estimated = true;
  return earlier && later ? estimated_change(*earlier, *later) : std::nullopt;
}

// Returns a null node if the key is absent.
YAML::Node section_of(const YAML::Node& parent, const std::string& key) {
  return parent.IsMap() && parent[key] ? parent[key] : YAML::Node();
}

// Returns the sections of the case that affect its reference and have changed.
std::vector<std::string> changed_sections(const fs::path& before, const fs::path& now, const Cell& cell) {
  const auto sections = [&](const fs::path& file) {
    const YAML::Node root = YAML::LoadFile(file.string());
    std::map<std::string, std::string> texts;
    for (const char* key : {"model", "dims", "reference", "numerics", "stress", "backward"})
      texts[key] = YAML::Dump(section_of(root, key));
    texts["presets"] = YAML::Dump(section_of(section_of(root, "presets"), cell.preset));
    if (section_of(section_of(root, "reference"), "patch").IsScalar())
      texts["patches"] = YAML::Dump(section_of(root, "patches"));
    return texts;
  };
  return differences(sections(before), sections(now));
}

std::vector<std::string> changed_files(const RunPaths& before, const RunPaths& now,
                                       const std::string& case_name) {
  const Fingerprints earlier = read_fingerprints(before.fingerprints());
  const Fingerprints later = read_fingerprints(now.fingerprints());
  std::vector<std::string> names;
  for (const fs::path& file : files_read_by(load_case(now.resolved_case(case_name)))) {
    const auto old_entry = earlier.find(file.string());
    const auto new_entry = later.find(file.string());
    if (new_entry != later.end() && (old_entry == earlier.end() || old_entry->second != new_entry->second))
      names.push_back(file.string());
  }
  return names;
}

void find_cause(const ReferenceFile& before, const ReferenceFile& now, const RunFile& reference,
                Drift& drift) {
  const auto set_cause = [&](Drift::Cause cause, const char* subject, const auto& names) {
    if (names.empty()) return false;
    drift.cause = cause;
    drift.detail = fmt::format("{} changed: {}", subject, fmt::join(names, ", "));
    return true;
  };
  if (set_cause(Drift::Cause::inputs, "its inputs", changed_inputs(before.index, now.index))) return;
  const std::string& name = reference.combination->case_name;
  try {
    if (set_cause(Drift::Cause::case_file, "its case",
                  changed_sections(before.paths.resolved_case(name), now.paths.resolved_case(name),
                                   reference.combination->cell)) ||
        set_cause(Drift::Cause::files, "files that its case reads",
                  changed_files(before.paths, now.paths, name))) {
      return;
    }
    drift.detail = "its case, files and inputs are the same, so the computation changed";
  } catch (const std::exception&) {
    drift.detail = "its inputs are the same, and its case and files could not be compared";
  }
}

// Returns nothing if no tap changed. Throws if the two files cannot be compared.
std::optional<Drift> drift_between(const ActivationIndex& before, const ActivationIndex& now) {
  std::set<std::string> common;
  std::set<std::string> changed;
  Drift drift{now.combination};
  for (const TensorKey& key : now.keys(TensorKey::Kind::tap)) {
    const auto earlier = before.entries.find(key);
    if (earlier == before.entries.end()) continue;
    common.insert(key.name);
    if (earlier->second.digest.matches(now.entries.at(key).digest)) continue;
    if (changed.empty()) {
      drift.tap = key.name;
      drift.sample = key.sample;
      drift.relative_change = size_of_change(before, now, key, drift.estimated);
    }
    changed.insert(key.name);
    if (is_output(key.name))
      drift.output_change = std::max(drift.output_change, size_of_change(before, now, key, drift.estimated));
  }
  if (common.empty()) throw std::runtime_error("it has no tap in common with the baseline's");
  drift.taps = std::ssize(common);
  drift.changed_taps = std::ssize(changed);
  return changed.empty() ? std::nullopt : std::optional(drift);
}

}  // namespace

void add_drift(const SavedRun& baseline, const SavedRun& current, Changes& changes) {
  std::map<std::string, RunFile> earlier;
  for (const RunFile& each : reference_files(baseline.record)) earlier.emplace(each.id, each);
  for (const RunFile& reference : reference_files(current.record)) {
    const auto found = earlier.find(reference.id);
    if (found == earlier.end()) continue;
    try {
      const ReferenceFile before{index_of(baseline.folder / found->second.file),
                                 {run_folder_of(baseline, found->second.file)}};
      const ReferenceFile now{index_of(current.folder / reference.file),
                              {run_folder_of(current, reference.file)}};
      if (std::optional<Drift> drift = drift_between(before.index, now.index)) {
        find_cause(before, now, reference, *drift);
        changes.drift.push_back(std::move(*drift));
      }
      ++changes.references_checked;
    } catch (const std::exception& error) {
      changes.unchecked.push_back(fmt::format("{}: {}", reference.id, error.what()));
    }
  }
}

}  // namespace lockstep
