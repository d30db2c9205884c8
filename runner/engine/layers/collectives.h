#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <vector>

#include "comm/mesh.h"
#include "core/shape.h"

namespace lockstep {

// The collectives on tensors. Along a mesh axis of degree 1 each returns its argument.

// The positions of a tensor's axis that the rank at an index of a mesh axis holds.
using Holdings = std::function<std::vector<Range>(int peer)>;

// May sum in place.
at::Tensor all_reduce(Mesh& mesh, Axis axis, const at::Tensor& partial);

// Every rank's part of `dim`, in rank order.
at::Tensor all_gather(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim, const Counts& extents);

// Every rank's part of `dim`, in the order of their positions.
at::Tensor gather_in_order(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim, const Holdings& held);

// Sums over the ranks, and leaves each the positions of `dim` that it holds.
at::Tensor reduce_scatter(Mesh& mesh, Axis axis, const at::Tensor& partial, int64_t dim,
                          const Holdings& held);

// Cuts `scatter_dim` into one part for each rank, and joins what arrives along `gather_dim`, in rank order.
at::Tensor all_to_all(Mesh& mesh, Axis axis, const at::Tensor& tensor, int64_t scatter_dim,
                      const Counts& scatter_extents, int64_t gather_dim, const Counts& gather_extents);

// How many positions each rank of the axis holds.
Counts extents_of(const Mesh& mesh, Axis axis, const Holdings& held);
// All of their positions, in rank order.
std::vector<Range> positions_of(const Mesh& mesh, Axis axis, const Holdings& held);

}  // namespace lockstep
