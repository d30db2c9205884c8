#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "core/json.h"
#include "store/sketch.h"

namespace lockstep {

// Which tensor of an activation file.
struct TensorKey {
  enum class Kind : uint8_t { input, tap, rank_piece };

  Kind kind = Kind::tap;
  std::string name;
  int64_t sample = 0;
  // Of a rank's piece.
  int rank = 0;

  auto operator<=>(const TensorKey&) const = default;
};

// What is known of a tensor without its values.
struct TensorDigest {
  DType dtype = DType::float32;
  Shape shape;
  // Of its bytes.
  uint64_t hash = 0;
  std::optional<Sketch> sketch;

  uint64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool matches(const TensorDigest& other) const {
    return dtype == other.dtype && shape == other.shape && hash == other.hash;
  }
};

// Of inputs and taps.
using TensorDigests = std::map<TensorKey, TensorDigest>;

TensorDigest digest_of(const Array& values, bool with_sketch);

Json to_json(const TensorDigests& digests);
// Throws Json::exception or std::invalid_argument.
TensorDigests digests_from_json(const Json& json);

}  // namespace lockstep
