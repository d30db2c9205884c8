#include "store/tap_directory.h"

#include <algorithm>
#include <string_view>

#include "formats/h5.h"

namespace lockstep {
namespace {

// The file's numbers for the types.
constexpr std::array kDirectoryTypes{DType::boolean, DType::uint8,   DType::int8,      DType::int16,
                                     DType::int32,   DType::int64,   DType::float16,   DType::bfloat16,
                                     DType::float32, DType::float64, DType::complex64, DType::complex128};

}  // namespace

Array pack_directory(const TapDirectory& directory, const std::vector<std::string>& tap_order) {
  std::map<std::string_view, int64_t> places;
  for (int64_t place = 0; place < std::ssize(tap_order); ++place) places.emplace(tap_order[place], place);
  std::vector<int64_t> words;
  for (const auto& [key, entry] : directory) {
    const auto place = places.find(key.second);
    if (place == places.end()) continue;
    const TensorDigest& digest = entry.digest;
    words.insert(words.end(), {key.first, place->second, static_cast<int64_t>(entry.offset),
                               static_cast<int64_t>(digest.hash),
                               std::ranges::find(kDirectoryTypes, digest.dtype) - kDirectoryTypes.begin(),
                               std::ssize(digest.shape)});
    words.insert(words.end(), digest.shape.begin(), digest.shape.end());
  }
  const Array packed(DType::int64, {std::ssize(words)});
  std::ranges::copy(words, packed.as<int64_t>().begin());
  return packed;
}

TapDirectory unpack_directory(const Array& packed, const std::vector<std::string>& tap_order) {
  const auto malformed = [] { return h5::Error("its directory is malformed"); };
  if (packed.dtype() != DType::int64) throw malformed();
  std::span<const uint64_t> rest = packed.as<const uint64_t>();
  const auto next = [&](uint64_t limit = UINT64_MAX) {
    if (rest.empty() || (limit != UINT64_MAX && rest.front() >= limit)) throw malformed();
    return std::exchange(rest, rest.subspan(1)).front();
  };
  TapDirectory directory;
  while (!rest.empty()) {
    const auto sample = static_cast<int64_t>(next());
    TapPlace& place = directory[{sample, tap_order[next(tap_order.size())]}];
    place.offset = next();
    place.digest.hash = next();
    place.digest.dtype = kDirectoryTypes[next(kDirectoryTypes.size())];
    uint64_t bytes = size_of(place.digest.dtype);
    for (uint64_t axes = next(); axes > 0; --axes) {
      const uint64_t extent = next(INT64_MAX);
      if (__builtin_mul_overflow(bytes, extent, &bytes)) throw malformed();
      place.digest.shape.push_back(static_cast<int64_t>(extent));
    }
  }
  return directory;
}

}  // namespace lockstep
