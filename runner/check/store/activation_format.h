#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Names and helpers shared by ActivationWriter and ActivationReader. docs/results.md describes the format.
namespace lockstep::activation_format {

inline constexpr uint64_t kVersion = 1;

inline constexpr const char* kVersionAttribute = "format_version";
inline constexpr const char* kCombinationAttribute = "combination";
inline constexpr const char* kTapOrderAttribute = "tap_order";
inline constexpr const char* kTapOrderChecksumAttribute = "tap_order_xxh3";
inline constexpr const char* kPaddingAttribute = "padding";
inline constexpr const char* kPlacementsAttribute = "placements";
inline constexpr const char* kDigestsAttribute = "digests";
inline constexpr const char* kNotesAttribute = "notes";
inline constexpr const char* kThinnedAttribute = "thinned";
// A JSON attribute's checksum is stored under its name plus this suffix.
inline constexpr const char* kChecksumSuffix = "_xxh3";
inline constexpr const char* kFigures = "figures";
inline constexpr const char* kDirectory = "directory";

// Convert a tap or input name to one component of an HDF5 path, and back.
std::string escape(std::string_view name);
std::string unescape(std::string_view link);

// HDF5's own checksums don't cover a large attribute.
uint64_t checksum_of(const std::vector<std::string>& tap_order);

}  // namespace lockstep::activation_format
