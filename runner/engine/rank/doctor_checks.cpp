#include "rank/doctor_checks.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <numeric>
#include <optional>

#include "comm/nccl_communicator.h"
#include "core/error.h"
#include "os/process.h"
#include "rank/backends.h"
#include "rank/collective_checks.h"
#include "rank/device.h"
#include "results/journal.h"

namespace lockstep {
namespace {

void publish(const RunGroup& everyone, const Event& event) {
  if (everyone.rank() != 0) return;
  fmt::print("\n{}", encode_event(event));
  std::fflush(stdout);
}

void publish_ranks(RunGroup& everyone, const Devices& devices) {
  event::Joined own{everyone.rank(), host_name(), getpid(), environment_of(devices)};
  if (!has_built_in_backend()) own.environment["why_no_libtorch"] = why_no_built_in_backend();
  for (const std::string& line : everyone.share(encode_event(own)))
    publish(everyone, decode_event(line).value());
}

// Empty if no rank has a problem.
std::string first_problem(const std::vector<std::string>& problems) {
  const auto first = std::ranges::find_if(problems, [](const auto& problem) { return !problem.empty(); });
  if (first == problems.end()) return {};
  if (std::ranges::count(problems, *first) == std::ssize(problems)) return *first;
  return fmt::format("rank {}: {}", first - problems.begin(), *first);
}

void check(RunGroup& everyone, const std::string& name, const std::function<std::string()>& attempt) {
  publish(everyone, event::Step{name});
  std::string own;
  try {
    own = attempt();
  } catch (const std::exception& error) {
    own = error.what();
  }
  publish(everyone, event::Checked{name, first_problem(everyone.share(own.substr(0, own.find('\n'))))});
}

void check_all(RunGroup& everyone, const Devices& devices) {
  // Only the built-in families use the ranks' own collectives on a GPU.
  const Devices* gpus = has_built_in_backend() ? gpus_of(devices) : nullptr;
  if (has_built_in_backend())
    check(everyone, "matmul", [&] { return built_in_backend().check_matmul(gpus); });

  std::vector<int> members(everyone.size());
  std::iota(members.begin(), members.end(), 0);
  Communicator* ranks = nullptr;
  set_nccl_timeout(std::chrono::minutes(2));
  check(everyone, "connect", [&] {
    ranks = &everyone.communicator(members, gpus);
    return "";
  });
  if (std::ranges::count(everyone.share(ranks != nullptr ? "1" : ""), "") > 0) return;
  for (const std::string_view name : kCollectives) {
    check(everyone, std::string(name), [&] { return check_collective(name, *ranks, gpus != nullptr); });
  }
}

}  // namespace

void run_doctor_checks(World& world, const std::string& device) {
  RunGroup& everyone = world.group(0, world.size());
  std::optional<Devices> devices;
  check(everyone, "device", [&]() -> std::string {
    try {
      // A case of a built-in family if those can run, and otherwise one of a Python model.
      Case typical;
      if (!has_built_in_backend()) typical.model.python.emplace();
      devices = open_devices(world, device, {typical});
      return "";
    } catch (const InputError& error) {
      return error.diagnostics().front().message;
    }
  });
  if (std::ranges::count(everyone.share(devices ? "1" : ""), "") > 0)
    devices = open_devices(world, "cpu", {});
  publish_ranks(everyone, *devices);
  check_all(everyone, *devices);
  publish(everyone, event::Result{});
}

}  // namespace lockstep
