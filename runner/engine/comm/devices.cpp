#include "comm/devices.h"

#include <fmt/format.h>

#include <cstdlib>

#include "comm/mpi_comm.h"
#include "comm/mpi_communicator.h"
#include "comm/nccl_communicator.h"
#include "comm/staged_communicator.h"
#include "comm/world.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, index, name, uuid, bus_id, memory)

namespace {

std::vector<RankView> views_of_all(RunGroup& everyone, const VisibleGpus& visible) {
  const nlohmann::json mine{{"host", World::host()}, {"gpus", visible.gpus}, {"problem", visible.problem}};
  std::vector<RankView> views;
  for (const std::string& text : everyone.share(mine.dump())) {
    const auto view = nlohmann::json::parse(text);
    views.push_back({view["host"], {view["gpus"], view["problem"]}});
  }
  return views;
}

std::string failure_to_use(const GpuAssignment& assignment, int rank) {
  try {
    use_gpu(assignment.gpu.index);
    return "";
  } catch (const std::runtime_error& error) {
    return fmt::format("rank {} on {} cannot use GPU {}: {}", rank, assignment.host, assignment.gpu.index,
                       error.what());
  }
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Devices::Devices(World& world, const std::string& device, const VisibleGpus& visible, bool needs_context)
    : rank_(world.rank()), has_context_(needs_context) {
  RunGroup& everyone = world.group(0, world.size());
  binding_ = bind_ranks(device, views_of_all(everyone, visible));
  if (binding_.seats.empty()) return;
  const char* asked = std::getenv(kNcclOnSharedGpu);
  if (everyone.share(asked == nullptr ? "" : asked).front() == "1") {
    for (GpuAssignment& assignment : binding_.seats) assignment.own_nccl_host = true;
    // Python workers inherit it.
    setenv("NCCL_HOSTID", fmt::format("{}-rank-{}", World::host(), rank_).c_str(), 1);
  }
  if (!needs_context) return;
  for (const std::string& failure : everyone.share(failure_to_use(binding_.seats[rank_], rank_))) {
    if (!failure.empty()) throw std::runtime_error(failure);
  }
}

bool Devices::share_a_gpu(RunGroup& group) const {
  std::vector<GpuAssignment> assignments;
  for (const std::string& rank : group.share(std::to_string(rank_)))
    assignments.push_back(binding_.seats.at(std::stoi(rank)));
  return any_share_a_gpu(assignments);
}

std::unique_ptr<Communicator> Devices::connect(std::unique_ptr<MpiComm> comm) const {
  std::vector<GpuAssignment> assignments;
  for (const int rank : comm->world_ranks()) assignments.push_back(binding_.seats.at(rank));
  if (backend_name(assignments, !nccl_version().empty()) == "nccl") return make_nccl_communicator(*comm);
  return make_staged_communicator(make_mpi_communicator(std::move(comm)));
}

Json Devices::environment() const {
  const Gpu* own = gpu();
  // Without a context only Python workers communicate, and they use their torch's NCCL.
  const bool has_nccl = !has_context_ || !nccl_version().empty();
  return {{"mpi", World::library_version()},
          {"cuda", text_or_null(cuda_version())},
          {"nccl", text_or_null(nccl_version())},
          {"backend", backend_name(binding_.seats, has_nccl)},
          {"device", own != nullptr ? fmt::format("cuda:{}", own->index) : "cpu"},
          {"gpu",
           own != nullptr ? Json{{"name", own->name}, {"uuid", own->uuid}, {"memory", own->memory}} : Json()},
          {"why_cpu", text_or_null(binding_.why_cpu)}};
}

}  // namespace lockstep
