// Collectives on tensors. `axis` is a mesh axis and `dim` a tensor dimension. Parts may be uneven or empty.
// If `axis` has degree 1, each collective returns its argument.
#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <vector>

#include "comm/mesh.h"
#include "core/shape.h"

namespace lockstep {

// Maps a rank's index along a mesh axis to the positions of a tensor dimension that the rank holds.
using PositionsByRank = std::function<std::vector<Range>(int peer)>;

// Sums over the ranks. It may overwrite `partial`.
at::Tensor all_reduce(Mesh& mesh, Axis axis, const at::Tensor& partial);

// Concatenates the ranks' parts along `dim`, in rank order. `extents` gives the length of each part.
at::Tensor all_gather(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim, const Counts& extents);

// Like all_gather(), but orders the result by position, for ranks that hold several ranges each.
at::Tensor gather_in_order(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim,
                           const PositionsByRank& held);

// Sums over the ranks, and returns the positions of `dim` that this rank holds.
at::Tensor reduce_scatter(Mesh& mesh, Axis axis, const at::Tensor& partial, int64_t dim,
                          const PositionsByRank& held);

// Splits `scatter_dim` into one part per rank, and concatenates the received parts along `gather_dim`.
at::Tensor all_to_all(Mesh& mesh, Axis axis, const at::Tensor& tensor, int64_t scatter_dim,
                      const Counts& scatter_extents, int64_t gather_dim, const Counts& gather_extents);

// The number of positions that each rank along `axis` holds.
Counts extents_of(const Mesh& mesh, Axis axis, const PositionsByRank& held);
// The positions of all ranks along `axis`, in rank order.
std::vector<Range> positions_of(const Mesh& mesh, Axis axis, const PositionsByRank& held);

}  // namespace lockstep
