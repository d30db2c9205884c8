#pragma once

#include <array>
#include <string>

#include "family/blueprint.h"

namespace lockstep {

// Helpers that add common modules to a blueprint.

// The names of an attention's projections and norms for one token stream.
struct QkvNames {
  std::array<const char*, 3> linears;
  // The query norm and the key norm.
  std::array<const char*, 2> norms;
};

inline constexpr QkvNames kOwnQkv{{"to_q", "to_k", "to_v"}, {"norm_q", "norm_k"}};
// The text stream's modules in a joint attention.
inline constexpr QkvNames kAddedQkv{{"add_q_proj", "add_k_proj", "add_v_proj"},
                                    {"norm_added_q", "norm_added_k"}};

// Adds three column-split linears with the sizes of `projection`, and the per-head query and key norms.
void add_qkv(Blueprint& blueprint, const std::string& attention, const QkvNames& names, LinearSpec projection,
             int64_t head_dim);

// Adds a gated feed-forward without biases. The linear `in` packs the gate and the value.
void add_gated_linears(Blueprint& blueprint, const std::string& in, const std::string& out, int64_t width,
                       int64_t hidden);

}  // namespace lockstep
