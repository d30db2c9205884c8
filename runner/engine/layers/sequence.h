#pragma once

#include <vector>

#include "layers/activation.h"

namespace lockstep {

// Keeps this rank's part of tokens that every rank has. A model calls it where its sharded region starts.
Activation shard_tokens(const Mesh& mesh, const Activation& x);
// Brings all tokens to every rank, where the sharded region ends.
Activation gather_tokens(Mesh& mesh, const Activation& x);

// Under `tp_sequence`: gathers the tokens that the other tp ranks kept. Otherwise it changes nothing.
Activation enter_tp_region(Mesh& mesh, const Activation& x);
// The opposite, for values that every tp rank has in full.
Activation leave_tp_region(const Mesh& mesh, const Activation& x);
// The same for partial sums, which are added up on the way.
Activation reduce_from_tp_region(Mesh& mesh, const Activation& partial);

// The entries of a table with one for each token (rotary angles, say) for the tokens that `x` holds.
at::Tensor rows_for(const Mesh& mesh, const Activation& x, const at::Tensor& table, int64_t axis = 0);

// [text] and [image] become [text, image] without moving between ranks.
Activation join_tokens(const std::vector<Activation>& streams);
// The stream made of some of the segments of a joined one.
Activation segments_of(const Mesh& mesh, const Activation& joined, Range segments);

// Moves each sample's tokens where `mask` ([batch, all tokens]) is true to the front, and zeroes the rest.
// `x` is [batch, tokens, channels] inside a TP region.
Activation compact_tokens(Mesh& mesh, const Activation& x, const at::Tensor& mask);

}  // namespace lockstep
