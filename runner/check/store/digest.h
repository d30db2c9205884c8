#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "core/json.h"
#include "store/sketch.h"

// Digests let a later run detect a change in a tensor whose values are no longer stored.
namespace lockstep {

// Identifies a tensor in an activation file.
struct TensorKey {
  enum class Kind : uint8_t { input, tap, rank_piece };

  Kind kind = Kind::tap;
  std::string name;
  int64_t sample = 0;
  int rank = 0;  // Only for a rank_piece.

  auto operator<=>(const TensorKey&) const = default;
};

struct TensorDigest {
  DType dtype = DType::float32;
  Shape shape;
  uint64_t hash = 0;  // XXH3 of the tensor's bytes.
  std::optional<Sketch> sketch;

  uint64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool matches(const TensorDigest& other) const {
    return dtype == other.dtype && shape == other.shape && hash == other.hash;
  }
};

// Covers inputs and taps, but not rank pieces.
using TensorDigests = std::map<TensorKey, TensorDigest>;

TensorDigest digest_of(const Array& values, bool with_sketch);

Json to_json(const TensorDigests& digests);
// Throws Json::exception or std::invalid_argument.
TensorDigests digests_from_json(const Json& json);

}  // namespace lockstep
