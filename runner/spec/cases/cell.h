#pragma once

// A cell of a case's matrix, and the ids and labels that name it.

#include <string>

#include "core/dtype.h"
#include "core/layout.h"

namespace lockstep {

inline constexpr const char* kDefaultPreset = "default";
inline constexpr const char* kNoPatch = "none";

// One value from each axis of the matrix.
struct Cell {
  std::string preset = kDefaultPreset;
  int64_t seed = 0;
  DType dtype = DType::float32;
  int64_t batch = 1;
  bool trim = false;
  std::string patch = kNoPatch;
  Layout layout;

  bool operator==(const Cell&) const = default;
};

// Returns an id such as "qwen-image/seed=0,dtype=float32,batch=2,patch=fused_qkv,ulysses=2".
std::string combination_id(const std::string& case_name, const Cell& cell);

// Returns JSON such as {"ulysses": 2}. Axes of degree 1 are omitted.
Json layout_json(const Layout& layout);
// The inverse of layout_json(). Throws Json::exception.
Layout layout_from_json(const Json& json);
// Returns text such as "ring=2,ulysses=2", or "" for one rank.
std::string layout_label(const Layout& layout);

}  // namespace lockstep
