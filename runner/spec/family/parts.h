#pragma once

#include <array>
#include <string>

#include "family/blueprint.h"

namespace lockstep {

// Pieces of a blueprint that several families share.

// The modules of an attention that serve one stream.
struct QkvNames {
  std::array<const char*, 3> linears;
  // Of the queries and of the keys.
  std::array<const char*, 2> norms;
};

inline constexpr QkvNames kOwnQkv{{"to_q", "to_k", "to_v"}, {"norm_q", "norm_k"}};
// The text's, in a joint attention.
inline constexpr QkvNames kAddedQkv{{"add_q_proj", "add_k_proj", "add_v_proj"},
                                    {"norm_added_q", "norm_added_k"}};

// Three column-split linears like `projection`, and the norms of their heads.
void add_qkv(Blueprint& blueprint, const std::string& attention, const QkvNames& names, LinearSpec projection,
             int64_t head_dim);

// A gated feed-forward without biases. The linear at `in` packs the gate and the value.
void add_gated_linears(Blueprint& blueprint, const std::string& in, const std::string& out, int64_t width,
                       int64_t hidden);

}  // namespace lockstep
