#include "comm/binding.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"

namespace lockstep {
namespace {

// Counts the ranks on one GPU. It matches by UUID or by bus, because containers can give one GPU two host
// names, and the MIG slices of one GPU have different UUIDs.
int64_t ranks_on(const std::vector<GpuAssignment>& assignments, const GpuAssignment& assignment) {
  if (assignment.own_nccl_host) return 1;
  return std::ranges::count_if(assignments, [&](const GpuAssignment& other) {
    return other.gpu.uuid == assignment.gpu.uuid ||
           (other.host == assignment.host && other.gpu.bus_id == assignment.gpu.bus_id);
  });
}

}  // namespace

Binding bind_ranks(std::string_view device, const std::vector<RankView>& ranks) {
  if (device == "cpu") return {};
  Binding binding;
  for (const RankView& rank : ranks) {
    if (rank.visible.gpus.empty()) {
      const std::string problem =
          fmt::format("rank {} on {} has no GPU: {}", binding.seats.size(), rank.host, rank.visible.problem);
      if (device == "cuda") throw InputError({}, "cannot run on CUDA, because " + problem);
      return {{}, problem};
    }
    const auto load = [&](const Gpu& gpu) { return ranks_on(binding.seats, {rank.host, gpu}); };
    binding.seats.push_back({rank.host, *std::ranges::min_element(rank.visible.gpus, {}, load)});
  }
  return binding;
}

bool any_share_a_gpu(const std::vector<GpuAssignment>& assignments) {
  return std::ranges::any_of(
      assignments, [&](const GpuAssignment& assignment) { return ranks_on(assignments, assignment) > 1; });
}

std::string_view backend_name(const std::vector<GpuAssignment>& assignments, bool has_nccl) {
  if (assignments.empty()) return "mpi";
  if (!has_nccl) return "staged";
  if (!any_share_a_gpu(assignments)) return "nccl";
  return ranks_on(assignments, assignments[0]) == std::ssize(assignments) ? "staged" : "nccl+staged";
}

}  // namespace lockstep
