// Sequence parallelism: moves tokens between ranks.
//
// A model calls shard_tokens() on its inputs and gather_tokens() on its output. In between, the tokens are
// split over `ring`, `ulysses` and `sp`. A TP region reaches from a column-split linear to the next row-split
// one. With `tp_sequence`, the tokens are also split over `tp` outside those regions. linear() enters and
// leaves the regions, so models rarely need the *_tp_region functions.
#pragma once

#include <vector>

#include "layers/activation.h"

namespace lockstep {

// Keeps this rank's part of an activation whose tokens are replicated on every rank.
Activation shard_tokens(const Mesh& mesh, const Activation& x);
// All-gathers the tokens, so that every rank has all of them again.
Activation gather_tokens(Mesh& mesh, const Activation& x);

// With `tp_sequence`, gathers the tokens of the other tp ranks. Otherwise returns `x`.
Activation enter_tp_region(Mesh& mesh, const Activation& x);
// The inverse of enter_tp_region(), for values that are replicated over the tp ranks.
Activation leave_tp_region(const Mesh& mesh, const Activation& x);
// Leaves a region with partial sums: a reduce-scatter with `tp_sequence`, and otherwise an all-reduce.
Activation reduce_from_tp_region(Mesh& mesh, const Activation& partial);

// Selects the rows of a per-token table for the tokens that `x` holds. `axis` is the table's token axis.
at::Tensor rows_for(const Mesh& mesh, const Activation& x, const at::Tensor& table, int64_t axis = 0);

// Concatenates streams along the token axis, such as [text] and [image] to [text, image]. No communication.
Activation join_tokens(const std::vector<Activation>& streams);
// The inverse of join_tokens(): returns the stream made of a range of segment indices.
Activation segments_of(const Mesh& mesh, const Activation& joined, Range segments);

// In each sample, moves the tokens where `mask` ([batch, all tokens]) is true to the front, and zeroes the
// rest. `x` is [batch, tokens, channels], inside a TP region.
Activation compact_tokens(Mesh& mesh, const Activation& x, const at::Tensor& mask);

}  // namespace lockstep
