#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/placement.h"
#include "judge/judge.h"

namespace lockstep {

// Describes a tap piece, without its values.
struct PieceLabel {
  using Hash = std::array<uint64_t, 2>;

  std::string name;
  Range samples;
  Placement placement;
  DType dtype = DType::float32;
  Shape shape;
  // A hash of its bytes, so that equal replicas are sent only once. A large piece may stay on its rank, so it
  // has none until add_hashes().
  std::optional<Hash> hash;
  bool has_varied_rows = false;

  size_t bytes() const { return element_count(shape) * size_of(dtype); }
  // The size of the whole tap. Unlike bytes(), it is the same on every rank of a forward.
  size_t whole_bytes() const { return element_count(whole_shape(shape, placement)) * size_of(dtype); }
};

// A rank's announcement of its new pieces.
struct Manifest {
  // True once the rank's forward has ended.
  bool done = false;
  std::vector<PieceLabel> pieces;
};

// What rank 0 tells the other ranks while it judges. `taps` count all taps of the run.
struct ShardCommand {
  enum class Kind : uint8_t { measure, hash, deliver, done };

  Kind kind = Kind::done;
  // For `done`: those that must be kept.
  std::vector<uint64_t> taps;
  ShardRequest request;
};

// A binary encoding for messages between the ranks of one launch. It is never stored, so it has no version.
std::string encode(Manifest manifest);
Manifest decode_manifest(std::string_view bytes);
std::string encode(ShardCommand command);
ShardCommand decode_command(std::string_view bytes);
std::string encode(PassSums sums);
PassSums decode_sums(std::string_view bytes);
std::string encode(std::vector<ListedParameter> parameters);
std::vector<ListedParameter> decode_parameters(std::string_view bytes);
std::string encode(std::vector<TapResult> results);
std::vector<TapResult> decode_results(std::string_view bytes);

}  // namespace lockstep
