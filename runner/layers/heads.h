#pragma once

#include "layers/module.h"
#include "models/parts.h"

namespace lockstep {

// The steps from a stream to what attention() takes. `module` is the attention.

// The queries, keys and values of `x`, with their heads split.
Qkv project_heads(const Module& module, const QkvNames& names, const Activation& x, int64_t head_dim);

using Norm = Activation (*)(const Module& module, const Activation& x, double epsilon);

// Normalises each head of the queries and of the keys.
Qkv normalise_heads(const Module& module, const QkvNames& names, Qkv qkv, Norm norm, double epsilon);

// Gives the queries and the keys their positions.
template <typename Rotate, typename Table>
Qkv rotate_heads(const Module& module, const Qkv& qkv, Rotate rotate, const Table& table) {
  return {rotate(module, qkv[0], table), rotate(module, qkv[1], table), qkv[2]};
}

}  // namespace lockstep
