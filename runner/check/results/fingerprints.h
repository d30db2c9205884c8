#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

// All that a run's verdicts depend on: a fingerprint for each thing, by a name that a user would know it by.
using Fingerprints = std::map<std::string, std::string>;

inline constexpr const char* kSelectionFingerprint = "the selection of combinations";

std::string text_fingerprint(const std::string& text);
// Of the cases alone, without their files.
Fingerprints case_fingerprints(const std::vector<const Case*>& cases);

// Covers the version, the device, the combinations, their cases, and the files that those read.
Fingerprints fingerprints_of(const Plan& plan, const std::string& device);

// The names whose fingerprints differ, or that only one side has.
std::vector<std::string> differences(const Fingerprints& before, const Fingerprints& now);

void write_fingerprints(const std::filesystem::path& file, const Fingerprints& fingerprints);
// Throws InputError.
Fingerprints read_fingerprints(const std::filesystem::path& file);

}  // namespace lockstep
