#include "execute/manifest.h"

#include <xxhash.h>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <type_traits>

namespace lockstep {
namespace {

// The fields of each type, for both directions.
void fields(auto& pass, Manifest& value) { pass.all(value.done, value.pieces); }
void fields(auto& pass, PieceLabel& value) {
  pass.all(value.name, value.samples, value.placement, value.dtype, value.shape, value.digest);
}
void fields(auto& pass, Placement& value) {
  pass.all(value.sample_axis, value.shards, value.padded, value.spreads);
}
void fields(auto& pass, Spread& value) { pass.all(value.kind, value.axis, value.segments); }
void fields(auto& pass, Shard& value) { pass.all(value.axis, value.extent, value.held); }
void fields(auto& pass, PaddedAxis& value) { pass.all(value.axis, value.segments); }
void fields(auto& pass, Segment& value) {
  pass.all(value.extent, value.trimmed, value.lengths, value.pads_first);
}

// Walks a value and hands its plain parts to `copy`, which reads them or writes them.
template <typename Copy>
struct Pass {
  Copy copy;

  void all(auto&... values) { (one(values), ...); }

  template <typename T>
  void one(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      copy(&value, sizeof(value));
    } else if constexpr (requires { value.resize(0); }) {
      size_t size = value.size();
      one(size);
      value.resize(size);
      for (auto& element : value) one(element);
    } else {
      fields(*this, value);
    }
  }
};

template <typename Copy>
void walk(Manifest& manifest, Copy copy) {
  Pass<Copy>{copy}.one(manifest);
}

}  // namespace

PieceLabel PieceLabel::of(const TapPiece& piece) {
  const XXH128_hash_t hash = XXH3_128bits(piece.values.bytes().data(), piece.values.bytes().size());
  return {piece.name,           piece.samples,        piece.placement,
          piece.values.dtype(), piece.values.shape(), {hash.low64, hash.high64}};
}

std::string encode(Manifest manifest) {
  std::string bytes;
  walk(manifest, [&](const void* part, size_t size) { bytes.append(static_cast<const char*>(part), size); });
  return bytes;
}

Manifest decode_manifest(std::string_view bytes) {
  Manifest manifest;
  walk(manifest, [&](void* part, size_t size) {
    if (size > bytes.size()) throw std::logic_error("the ranks are out of step");
    std::memcpy(part, bytes.data(), size);
    bytes.remove_prefix(size);
  });
  return manifest;
}

}  // namespace lockstep
