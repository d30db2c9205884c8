#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compare/comparison.h"
#include "compare/holding.h"
#include "core/placement.h"

namespace lockstep {

// A tap piece without its elements.
struct PieceLabel {
  using ReportSummary = std::array<uint64_t, 2>;

  std::string name;
  Range samples;
  Placement placement;
  DType dtype = DType::float32;
  Shape shape;
  // Of its bytes, so that a replica need not be sent.
  ReportSummary digest{};

  size_t bytes() const { return element_count(shape) * size_of(dtype); }
  // Of one replica of its tap. Unlike bytes(), it is the same on every rank of a forward.
  size_t whole_bytes() const { return element_count(whole_shape(shape, placement)) * size_of(dtype); }
};

// What a rank tells the others about the pieces that it has.
struct Manifest {
  // Its forward has ended.
  bool done = false;
  std::vector<PieceLabel> pieces;
};

// What a rank tells the others about a tap that it has judged.
struct TapFinding {
  JudgedRows rows;
  // If the rows are mapped.
  std::optional<Holding> holding;
};

// For ranks of one launch only: the encoding is not kept anywhere.
std::string encode(Manifest manifest);
Manifest decode_manifest(std::string_view bytes);
std::string encode(std::vector<TapFinding> findings);
std::vector<TapFinding> decode_findings(std::string_view bytes);

}  // namespace lockstep
