#include "results/fingerprints.h"

#include <fmt/format.h>

#include <chrono>
#include <set>

#include "core/build_info.h"
#include "core/checksum.h"
#include "core/error.h"
#include "inputs/case_files.h"
#include "os/document.h"
#include "os/file_io.h"
#include "plan/selected_cases.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kFingerprintSchema = 1;
// Reading a whole checkpoint would delay every start by minutes, so larger files use size and mtime.
constexpr uintmax_t kLargestHashedFile = uintmax_t{64} << 20;

}  // namespace

std::string file_fingerprint(const fs::path& file) {
  const uintmax_t size = fs::file_size(file);
  if (size <= kLargestHashedFile) return text_fingerprint(read_file(file));
  const auto modified = std::chrono::file_clock::to_sys(fs::last_write_time(file));
  return fmt::format("{} bytes, modified at {}", size, modified.time_since_epoch().count());
}

std::string text_fingerprint(const std::string& text) {
  return fmt::format("{:016x}", checksum(std::as_bytes(std::span(text))));
}

Fingerprints case_fingerprints(const std::vector<const Case*>& cases) {
  Fingerprints fingerprints;
  for (const Case* each : cases) fingerprints["the case " + each->name] = text_fingerprint(each->resolved);
  return fingerprints;
}

Fingerprints fingerprints_of(const Plan& plan, const std::string& device) {
  Fingerprints fingerprints{{"the version of lockstep", std::string(kVersion)}, {"--device", device}};
  std::string ids;
  for (const Combination& combination : plan.combinations) ids += combination.id + "\n";
  fingerprints[kSelectionFingerprint] = text_fingerprint(ids);
  fingerprints.merge(case_fingerprints(selected_cases(plan)));

  std::set<fs::path> files;
  for (const Case* test_case : selected_cases(plan)) {
    for (const fs::path& file : files_read_by(*test_case)) files.insert(file);
  }
  for (const fs::path& file : files) fingerprints[file.string()] = file_fingerprint(file);
  return fingerprints;
}

std::vector<std::string> differences(const Fingerprints& before, const Fingerprints& now) {
  std::vector<std::string> names;
  for (const auto& [name, fingerprint] : now) {
    const auto found = before.find(name);
    if (found == before.end() || found->second != fingerprint) names.push_back(name);
  }
  for (const auto& [name, fingerprint] : before) {
    if (!now.contains(name)) names.push_back(name);
  }
  return names;
}

void write_fingerprints(const fs::path& file, const Fingerprints& fingerprints) {
  Json json;
  json["schema"] = kFingerprintSchema;
  json["fingerprints"] = fingerprints;
  write_document(file, json);
}

Fingerprints read_fingerprints(const fs::path& file) {
  const Json json = read_document(file, kFingerprintSchema);
  try {
    return json.at("fingerprints").get<Fingerprints>();
  } catch (const Json::exception& error) {
    throw InputError({file.string()}, std::string("it is damaged: ") + error.what());
  }
}

}  // namespace lockstep
