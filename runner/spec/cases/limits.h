#pragma once

#include <cstddef>
#include <cstdint>

// Size limits for a case. They are far above real use, and make a typo fail at once instead of exhausting
// memory.
namespace lockstep::limits {

// These two apply to the file as written and with its aliases expanded.
inline constexpr size_t kFileBytes = size_t{1} << 20;
inline constexpr size_t kValues = 200'000;
inline constexpr size_t kNesting = 64;
// Names become file names.
inline constexpr size_t kNameBytes = 200;
// The number of errors that are reported for one case file.
inline constexpr size_t kErrors = 100;
// The number of dims, inputs, presets, patches or selectors.
inline constexpr size_t kEntries = 1000;
inline constexpr int64_t kCells = 200'000;
inline constexpr int64_t kSamples = 65'536;
inline constexpr int64_t kRanks = 4096;
inline constexpr int64_t kThreads = 1024;
inline constexpr int64_t kTimeoutSeconds = 10'000'000;
inline constexpr size_t kAxes = 16;
// The number of names in a case's `axes`.
inline constexpr size_t kOwnAxes = 16;
inline constexpr int64_t kExtent = 1'000'000'000;
// The number of layers in one stack of a built-in model.
inline constexpr int64_t kLayers = 4096;
// The size of one input at the largest batch, or of one weight in float32.
inline constexpr int64_t kTensorBytes = int64_t{64} << 30;

}  // namespace lockstep::limits
