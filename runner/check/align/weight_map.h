#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compare/assembly.h"
#include "core/layout.h"

// Finds which part of a parameter each rank holds, from the parameter's own values. A rank's gradient and
// update lie the same way, so a wrong gradient has no say in how it is read.
namespace lockstep {

struct WeightMap {
  // How a piece is seen before it is cut.
  enum class View : uint8_t { same, transposed, flat };

  struct Part {
    // The piece's elements that belong to the reference's parameter, and where they are in it.
    Region kept;
    Region region;
  };

  View view = View::same;
  // The reference's shape, in that view.
  Shape shape;
  // For each piece. Absent if it holds none of the parameter.
  std::vector<std::optional<Part>> parts;
  // For display. Empty if every piece is the whole parameter.
  std::string description;

  // Returns the elements of `values`, which has the shape of piece `index`, in the shape of its region.
  Array cut(size_t index, const Array& values) const;
};

struct WeightSearch {
  // In rank order. A rank's second copy of a tied parameter comes after all first copies.
  const std::vector<RankPiece>& pieces;
  const Array& reference;
  const Layout& layout;
  // True if the pieces have another name, and may hold this parameter among others, or not at all.
  bool are_fused = false;
  // The map of the parameter before, or null. A bias is split as its weight is.
  const WeightMap* previous = nullptr;
};

// Returns the maps under which the pieces have the reference's values. There are several if those are all
// equal. If there is none, as for a bias that is divided by the number of ranks, it returns those that fit
// the shapes.
std::vector<WeightMap> find_weight_maps(const WeightSearch& search);

}  // namespace lockstep
