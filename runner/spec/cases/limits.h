#pragma once

#include <cstddef>
#include <cstdint>

// Far above real use. They are there so that a slip is refused at once and doesn't exhaust the machine.
namespace lockstep::limits {

// Both hold for the file as written and with its aliases written out.
inline constexpr size_t kFileBytes = size_t{1} << 20;
inline constexpr size_t kValues = 200'000;
inline constexpr size_t kNesting = 64;
// Names become file names.
inline constexpr size_t kNameBytes = 200;
// Of dims, inputs, presets, patches and selectors, each.
inline constexpr size_t kEntries = 1000;
inline constexpr int64_t kCells = 200'000;
inline constexpr int64_t kSamples = 65'536;
inline constexpr int64_t kRanks = 4096;
inline constexpr int64_t kThreads = 1024;
inline constexpr int64_t kTimeoutSeconds = 10'000'000;
inline constexpr size_t kAxes = 16;
inline constexpr int64_t kExtent = 1'000'000'000;
// Of a built-in model, in one stack.
inline constexpr int64_t kLayers = 4096;
// One input at the largest batch, or one weight in float32.
inline constexpr int64_t kTensorBytes = int64_t{64} << 30;

}  // namespace lockstep::limits
