#include "launch/allocation.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

// More nodes than any job has.
constexpr size_t kMaxNodes = 100'000;

// Parses a number and removes it from the front of `text`.
std::optional<int> take_count(std::string_view& text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || value < 0) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view job_variable(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  if (found == environment.end() || !environment.contains("SLURM_JOB_ID")) return {};
  return found->second;
}

// A count of GPUs may follow their type: "h100:8".
std::optional<int> job_count(const Environment& environment, const char* name) {
  std::string_view text = job_variable(environment, name);
  text.remove_prefix(text.rfind(':') + 1);
  return take_count(text);
}

// Removes "08-10,12]" from the front of `text`, and appends each of its numbers to each stem.
std::vector<std::string> take_ranges(std::string_view& text, const std::vector<std::string>& stems) {
  std::vector<std::string> numbers;
  do {
    const size_t length = text.size();
    const std::optional<int> low = take_count(text);
    const size_t digits = length - text.size();
    const std::optional<int> high = take_prefix(text, "-") ? take_count(text) : low;
    if (!low || !high || *high < *low || (numbers.size() + (*high - *low)) * stems.size() > kMaxNodes)
      return {};
    for (int64_t number = *low; number <= *high; ++number)
      numbers.push_back(fmt::format("{:0{}}", number, digits));
  } while (take_prefix(text, ","));
  if (!take_prefix(text, "]")) return {};

  std::vector<std::string> names;
  for (const std::string& stem : stems) {
    for (const std::string& number : numbers) names.push_back(stem + number);
  }
  return names;
}

// Expands "4(x2),1" to 4, 4 and 1.
std::vector<int> expand_counts(std::string_view text) {
  std::vector<int> counts;
  do {
    const std::optional<int> count = take_count(text);
    const std::optional<int> times = take_prefix(text, "(x") ? take_count(text) : 1;
    if (!count || !times || std::cmp_greater(*times, kMaxNodes)) return {};
    take_prefix(text, ")");
    counts.insert(counts.end(), *times, *count);
  } while (take_prefix(text, ","));
  return counts;
}

int gpus_on_each_node(const Environment& environment) {
  return job_count(environment, "SLURM_GPUS_ON_NODE")
      .value_or(job_count(environment, "SLURM_GPUS_PER_NODE").value_or(0));
}

std::vector<std::string> node_names(const Environment& environment) {
  return expand_hosts(job_variable(environment, "SLURM_JOB_NODELIST"));
}

std::vector<int> tasks_on_nodes(const Environment& environment) {
  return expand_counts(job_variable(environment, "SLURM_TASKS_PER_NODE"));
}

bool has_gpu_total(const Environment& environment) {
  return job_count(environment, "SLURM_GPUS") && job_count(environment, "SLURM_JOB_NUM_NODES") > 1;
}

bool ties_gpus_to_tasks(const Environment& environment) {
  return environment.contains("SLURM_GPUS_PER_TASK") || environment.contains("SLURM_NTASKS_PER_GPU") ||
         job_variable(environment, "SLURM_TRES_PER_TASK").find("gpu") != std::string_view::npos;
}

// One rank for each task, or for each GPU if the job requested no tasks. Empty if the variables are missing.
std::vector<SlurmNode> allocated_nodes(const Environment& environment, const std::vector<int>& counted_gpus) {
  const std::vector<std::string> names = node_names(environment);
  std::vector<int> counts = counted_gpus;
  if (!has_gpu_total(environment)) counts.assign(names.size(), gpus_on_each_node(environment));
  if (const std::optional<int> tasks = allocated_ranks(environment)) {
    const std::vector<int> spread = tasks_on_nodes(environment);
    // Slurm spreads tasks without regard to GPUs: 16 tasks on two nodes of 8 GPUs can be 15 and 1.
    const bool has_gpu_each = *tasks == std::reduce(counts.begin(), counts.end());
    // In a step, such as an interactive shell, the tasks are the step's own.
    const bool is_whole_job = spread.size() == names.size();
    if (ties_gpus_to_tasks(environment) || (is_whole_job && !has_gpu_each)) counts = spread;
  }
  if (counts.size() != names.size() || std::ranges::count(counts, 0) > 0) return {};
  std::vector<SlurmNode> nodes;
  nodes.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    nodes.push_back({names[i], counts[i], counted_gpus.empty() ? 0 : counted_gpus.at(i)});
  return nodes;
}

int total_ranks(const std::vector<SlurmNode>& nodes) {
  int total = 0;
  for (const SlurmNode& node : nodes) total += node.ranks;
  return total;
}

// Spreads `ranks`, which is at least the nodes' total, in proportion to each node's own.
std::vector<SlurmNode> scaled_to(std::vector<SlurmNode> nodes, int ranks) {
  int total = total_ranks(nodes);
  for (SlurmNode& node : nodes) {
    const auto share = static_cast<int>(int64_t{ranks} * node.ranks / total);
    total -= std::exchange(node.ranks, share);
    ranks -= share;
  }
  return nodes;
}

}  // namespace

std::optional<int> allocated_ranks(const Environment& environment) {
  if (const auto tasks = job_count(environment, "SLURM_NTASKS")) return tasks;
  const auto each = job_count(environment, "SLURM_NTASKS_PER_NODE");
  if (!each) return std::nullopt;
  return *each * job_count(environment, "SLURM_JOB_NUM_NODES").value_or(1);
}

int allocated_gpus(const Environment& environment) {
  return job_count(environment, "SLURM_GPUS")
      .value_or(gpus_on_each_node(environment) * job_count(environment, "SLURM_JOB_NUM_NODES").value_or(1));
}

std::vector<std::string> nodes_with_uncounted_gpus(const Environment& environment) {
  if (!has_gpu_total(environment) || ties_gpus_to_tasks(environment)) return {};
  return node_names(environment);
}

bool has_tasks_for(int ranks, const std::vector<SlurmNode>& nodes, const Environment& environment) {
  const std::vector<std::string> names = node_names(environment);
  const std::vector<int> tasks = tasks_on_nodes(environment);
  return ranks <= allocated_ranks(environment).value_or(0) &&
         std::ranges::none_of(nodes, [&](const SlurmNode& node) {
           const size_t index = std::ranges::find(names, node.name) - names.begin();
           return index < tasks.size() && node.ranks > tasks[index];
         });
}

std::vector<std::string> expand_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  while (!list.empty()) {
    std::vector<std::string> names{""};
    while (!list.empty() && !take_prefix(list, ",")) {
      if (take_prefix(list, "[")) {
        names = take_ranges(list, names);
        if (names.empty()) return {};
      } else {
        for (std::string& name : names) name += list.front();
        list.remove_prefix(1);
      }
    }
    hosts.insert(hosts.end(), names.begin(), names.end());
  }
  return hosts;
}

std::string names_of(const std::vector<SlurmNode>& nodes) {
  std::string names;
  for (const SlurmNode& node : nodes) names += (names.empty() ? "" : ",") + node.name;
  return names;
}

std::vector<SlurmNode> first_nodes(std::vector<SlurmNode> nodes, int ranks) {
  for (SlurmNode& node : nodes) {
    node.ranks = std::min(node.ranks, ranks);
    ranks -= node.ranks;
  }
  std::erase_if(nodes, [](const SlurmNode& node) { return node.ranks == 0; });
  return nodes;
}

std::vector<Lane> lanes_of(int ranks, int widest, const Environment& environment,
                           const std::vector<int>& counted_gpus) {
  const std::vector<SlurmNode> nodes = allocated_nodes(environment, counted_gpus);
  const int total = total_ranks(nodes);
  // A step that asks for no GPUs inherits the job's total, and Slurm rejects it if its nodes have fewer.
  const bool is_indivisible = has_gpu_total(environment) && counted_gpus.empty();
  if (is_indivisible && ranks < total) return {{.ranks = ranks, .is_indivisible = true}};
  if (is_indivisible || ranks > total)
    return {{.ranks = ranks, .nodes = scaled_to(nodes, ranks), .is_indivisible = is_indivisible}};

  std::vector<Lane> lanes;
  int placed = 0;
  for (const SlurmNode& node : first_nodes(nodes, ranks)) {
    if (lanes.empty() || (lanes.back().ranks >= widest && ranks - placed >= widest))
      lanes.push_back({.first_rank = placed, .ranks = 0});
    lanes.back().nodes.push_back(node);
    lanes.back().ranks += node.ranks;
    placed += node.ranks;
  }
  return lanes;
}

}  // namespace lockstep
