#include "rank/doctor_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <numeric>
#include <optional>

#include "comm/nccl_communicator.h"
#include "core/error.h"
#include "os/document.h"
#include "rank/backends.h"
#include "rank/collective_checks.h"
#include "rank/device.h"
#include "rank/exit_monitor.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

void publish(const RunGroup& everyone, const Json& finding) {
  if (everyone.rank() != 0) return;
  fmt::print("\n{}{}\n", kFindingPrefix, json_text(finding));
  std::fflush(stdout);
}

void publish_ranks(RunGroup& everyone, const Devices& devices) {
  Json own{{"rank", everyone.rank()}, {"host", host_name()}};
  own.update(environment_of(devices));
  // One line each: a launcher may break up a long one.
  for (const std::string& rank : everyone.share(json_text(own)))
    publish(everyone, {{"rank", Json::parse(rank)}});
}

// Null if no rank has one.
Json first_problem(const std::vector<std::string>& problems) {
  const auto first = std::ranges::find_if(problems, [](const auto& problem) { return !problem.empty(); });
  if (first == problems.end()) return {};
  if (std::ranges::count(problems, *first) == std::ssize(problems)) return *first;
  return fmt::format("rank {}: {}", first - problems.begin(), *first);
}

void check(RunGroup& everyone, std::string_view name, const std::function<std::string()>& attempt) {
  publish(everyone, {{"trying", name}});
  std::string own;
  try {
    own = attempt();
  } catch (const std::exception& error) {
    own = error.what();
  }
  const Json problem = first_problem(everyone.share(own.substr(0, own.find('\n'))));
  publish(everyone, {{"check", {{"name", name}, {"ok", problem.is_null()}, {"problem", problem}}}});
}

void check_all(RunGroup& everyone, const Devices& devices) {
  const Devices* gpus = gpus_of(devices);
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
    check(everyone, name, [&] { return check_collective(name, *ranks, gpus != nullptr); });
  }
}

}  // namespace

void examine(World& world, const std::string& device) {
  RunGroup& everyone = world.team(0, world.size());
  std::optional<Devices> devices;
  check(everyone, "device", [&]() -> std::string {
    try {
      devices = open_devices(world, device);
      return "";
    } catch (const InputError& error) {
      return error.diagnostics().front().message;
    }
  });
  if (std::ranges::count(everyone.share(devices ? "1" : ""), "") > 0) devices = open_devices(world, "cpu");
  publish_ranks(everyone, *devices);
  check_all(everyone, *devices);
  publish(everyone, {{"done", true}});
}

}  // namespace lockstep
