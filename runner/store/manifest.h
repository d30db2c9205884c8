#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

// All that a run's verdicts depend on: a fingerprint for each thing, by a name that a user would know it by.
using Manifest = std::map<std::string, std::string>;

// Covers the version, the device, the combinations, their cases, and the files that those read.
Manifest manifest_of(const Plan& plan, const std::string& device);

// The names whose fingerprints differ, or that only one side has.
std::vector<std::string> differences(const Manifest& before, const Manifest& now);

void write_manifest(const std::filesystem::path& file, const Manifest& manifest);
// Throws InputError.
Manifest read_manifest(const std::filesystem::path& file);

}  // namespace lockstep
