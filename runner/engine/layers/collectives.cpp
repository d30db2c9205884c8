#include "layers/collectives.h"

#include <algorithm>
#include <numeric>

#include "layers/tensors.h"

namespace lockstep {
namespace {

// One flat buffer with a tensor for each rank. The tensors differ only in the extent of `dim`.
struct RankBuffers {
  at::Tensor flat;
  Counts counts;
  std::vector<at::Tensor> views;

  RankBuffers(const at::TensorOptions& options, Shape shape, int64_t dim, const Counts& extents) {
    shape[dim] = std::reduce(extents.begin(), extents.end());
    flat = at::empty({element_count(shape)}, options);
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      shape[dim] = extent;
      counts.push_back(element_count(shape));
      views.push_back(flat.narrow(0, offset, counts.back()).view(shape));
      offset += counts.back();
    }
  }

  static RankBuffers split_from(const at::Tensor& tensor, int64_t dim, const Counts& extents) {
    RankBuffers buffers(tensor.options(), tensor.sizes().vec(), dim, extents);
    const std::vector<at::Tensor> parts = tensor.split_with_sizes(extents, dim);
    for (size_t i = 0; i < parts.size(); ++i) buffers.views[i].copy_(parts[i]);
    return buffers;
  }
};

// Given the positions of a concatenation's rows, returns the ranges of rows that put it in ascending order.
std::vector<Range> sorting_order(const std::vector<Range>& positions) {
  std::vector<std::pair<int64_t, Range>> places;
  int64_t offset = 0;
  for (const Range& range : positions) {
    places.emplace_back(range.begin, Range{0, range.size()}.shifted(offset));
    offset += range.size();
  }
  std::ranges::sort(places, {}, [](const auto& place) { return place.first; });
  std::vector<Range> order;
  order.reserve(places.size());
  for (const auto& [position, place] : places) order.push_back(place);
  return order;
}

}  // namespace

Counts extents_of(const Mesh& mesh, Axis axis, const PositionsByRank& held) {
  Counts extents(mesh.degree(axis));
  for (int peer = 0; peer < mesh.degree(axis); ++peer) extents[peer] = total_size(held(peer));
  return extents;
}

std::vector<Range> positions_of(const Mesh& mesh, Axis axis, const PositionsByRank& held) {
  std::vector<Range> positions;
  for (int peer = 0; peer < mesh.degree(axis); ++peer)
    std::ranges::copy(held(peer), std::back_inserter(positions));
  return positions;
}

at::Tensor all_reduce(Mesh& mesh, Axis axis, const at::Tensor& partial) {
  if (mesh.degree(axis) == 1) return partial;
  at::Tensor sum = partial.contiguous();
  mesh.communicate(axis, "all_reduce", [&](Communicator& ranks) { ranks.all_reduce(buffer_of(sum)); });
  return sum;
}

at::Tensor all_gather(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim, const Counts& extents) {
  if (mesh.degree(axis) == 1) return part;
  TORCH_CHECK(part.size(dim) == extents.at(mesh.index(axis)), "this rank's part has the wrong length");
  const at::Tensor mine = part.contiguous();
  const RankBuffers all(part.options(), part.sizes().vec(), dim, extents);
  mesh.communicate(axis, "all_gather", [&](Communicator& ranks) {
    ranks.all_gather(buffer_of(mine), buffer_of(all.flat), all.counts);
  });
  return at::cat(all.views, dim);
}

at::Tensor gather_in_order(Mesh& mesh, Axis axis, const at::Tensor& part, int64_t dim,
                           const PositionsByRank& held) {
  if (mesh.degree(axis) == 1) return part;
  const at::Tensor gathered = all_gather(mesh, axis, part, dim, extents_of(mesh, axis, held));
  return take(gathered, dim, sorting_order(positions_of(mesh, axis, held)));
}

at::Tensor reduce_scatter(Mesh& mesh, Axis axis, const at::Tensor& partial, int64_t dim,
                          const PositionsByRank& held) {
  if (mesh.degree(axis) == 1) return partial;
  const RankBuffers all = RankBuffers::split_from(take(partial, dim, positions_of(mesh, axis, held)), dim,
                                                  extents_of(mesh, axis, held));
  at::Tensor mine = at::empty(all.views[mesh.index(axis)].sizes(), partial.options());
  mesh.communicate(axis, "reduce_scatter", [&](Communicator& ranks) {
    ranks.reduce_scatter(buffer_of(all.flat), all.counts, buffer_of(mine));
  });
  return mine;
}

at::Tensor all_to_all(Mesh& mesh, Axis axis, const at::Tensor& tensor, int64_t scatter_dim,
                      const Counts& scatter_extents, int64_t gather_dim, const Counts& gather_extents) {
  if (mesh.degree(axis) == 1) return tensor;
  TORCH_CHECK(tensor.size(gather_dim) == gather_extents.at(mesh.index(axis)),
              "this rank's part has the wrong length");
  const RankBuffers outgoing = RankBuffers::split_from(tensor, scatter_dim, scatter_extents);
  const RankBuffers incoming(tensor.options(), outgoing.views[mesh.index(axis)].sizes().vec(), gather_dim,
                             gather_extents);
  mesh.communicate(axis, "all_to_all", [&](Communicator& ranks) {
    ranks.all_to_all(buffer_of(outgoing.flat), outgoing.counts, buffer_of(incoming.flat), incoming.counts);
  });
  return at::cat(incoming.views, gather_dim);
}

}  // namespace lockstep
