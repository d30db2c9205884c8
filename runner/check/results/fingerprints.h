#pragma once

// Fingerprints detect that a run's inputs have changed, before --resume and before merging shards.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

// A hash or value for everything that a run's verdicts depend on. The keys are shown to the user.
using Fingerprints = std::map<std::string, std::string>;

inline constexpr const char* kSelectionFingerprint = "the selection of combinations";

std::string text_fingerprint(const std::string& text);
// Throws std::system_error.
std::string file_fingerprint(const std::filesystem::path& file);
// Covers the cases, but not the files that they read.
Fingerprints case_fingerprints(const std::vector<const Case*>& cases);

// Covers the version, the device, the combinations, their cases, and the files that those read.
Fingerprints fingerprints_of(const Plan& plan, const std::string& device);

// Returns the keys whose fingerprints differ, or that only one side has.
std::vector<std::string> differences(const Fingerprints& before, const Fingerprints& now);

void write_fingerprints(const std::filesystem::path& file, const Fingerprints& fingerprints);
// Throws InputError.
Fingerprints read_fingerprints(const std::filesystem::path& file);

}  // namespace lockstep
