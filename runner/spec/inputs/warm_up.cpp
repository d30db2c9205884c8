#include "inputs/warm_up.h"

#include <algorithm>

namespace lockstep {

int64_t warm_up_shift(const Case& test_case) {
  const bool trims = std::ranges::count(test_case.matrix.trims, true) > 0;
  const auto has_unused_length = [&](const Dim& dim) {
    if (std::ssize(dim.lengths) <= test_case.samples) return false;
    // The padding of a Python model's taps is found in a padded sample.
    return trims || std::count(dim.lengths.begin(), dim.lengths.begin() + test_case.samples, dim.size) ==
                        test_case.samples;
  };
  const auto can_shift = [&](const auto& entry) {
    const Preset& preset = entry.second;
    return preset.input_function.empty() && std::ranges::none_of(preset.dims, has_unused_length);
  };
  return std::ranges::all_of(test_case.presets, can_shift) ? 1 : 0;
}

int64_t warm_up_samples(const Case& test_case) {
  const bool is_wanted = std::ranges::any_of(test_case.matrix.patches, [&](const std::string& patch) {
    return test_case.patches.at(patch).check.warm_up;
  });
  return is_wanted ? std::min(test_case.samples, std::ranges::max(test_case.matrix.batches)) : 0;
}

}  // namespace lockstep
