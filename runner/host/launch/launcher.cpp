#include "launch/launcher.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <initializer_list>
#include <system_error>

#include "core/error.h"
#include "core/format.h"
#include "launch/memory_log.h"
#include "os/installation.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::optional<int> number_at(const std::string& text) {
  int value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

std::optional<int> number_in(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::nullopt : number_at(found->second);
}

bool has_any(const Environment& environment, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return environment.contains(name); });
}

bool on_one_host(Launcher launcher, const Environment& environment) {
  if (launcher == Launcher::outer && environment.contains("OMPI_COMM_WORLD_LOCAL_SIZE")) {
    return number_in(environment, "OMPI_COMM_WORLD_LOCAL_SIZE") ==
           number_in(environment, "OMPI_COMM_WORLD_SIZE");
  }
  if (environment.contains("SLURM_JOB_ID")) return number_in(environment, "SLURM_JOB_NUM_NODES") == 1;
  return launcher == Launcher::mpirun &&
         !has_any(environment, {"PBS_NODEFILE", "LSB_HOSTS", "LSB_MCPU_HOSTS", "PE_HOSTFILE",
                                "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"});
}

bool user_tunes_open_mpi(const Environment& environment) {
  const auto home = environment.find("HOME");
  std::error_code ignored;
  return has_any(environment, {"OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files"}) ||
         (home != environment.end() && fs::exists(home->second + "/.openmpi/mca-params.conf", ignored));
}

// Open MPI refuses a list of interfaces to exclude beside one to include. So this is false unless the
// installation's settings file is found, and has neither.
bool site_leaves_interfaces_open(const fs::path& mpirun) {
  if (!mpirun.is_absolute()) return false;
  std::ifstream settings(mpirun.parent_path().parent_path() / "etc/openmpi-mca-params.conf");
  for (std::string line; std::getline(settings, line);) {
    if (line.find("btl_tcp_if_") < line.find('#')) return false;
  }
  return settings.is_open();
}

Environment open_mpi_defaults(Launcher launcher, const fs::path& mpirun, const Environment& environment) {
  // MPI_Init aborts without a HOME, as under cron.
  Environment defaults{{"HOME", "/tmp"}};
  defaults.merge(relocated_mpi_variables());
  if (launcher == Launcher::mpirun && geteuid() == 0) {
    defaults["OMPI_ALLOW_RUN_AS_ROOT"] = defaults["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1";
  }
  if (on_one_host(launcher, environment) && !user_tunes_open_mpi(environment)) {
    // With more ranks than cores, a spinning rank takes the core from the rank that it waits for.
    defaults["OMPI_MCA_mpi_yield_when_idle"] = "1";
    // Probing the networks takes a second. Open MPI 5 renamed `vader` to `sm` and still takes the old name.
    if (!has_any(environment, {"OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"})) {
      defaults["OMPI_MCA_pml"] = "ob1";
      defaults["OMPI_MCA_btl"] = "self,vader";
    }
  }
  // Docker's and libvirt's bridges have the same address on every host, and Open MPI would connect to a peer
  // through them. Names match by prefix, and the first two entries are Open MPI's own default.
  if (!on_one_host(launcher, environment) && !user_tunes_open_mpi(environment) &&
      !environment.contains("OMPI_MCA_btl_tcp_if_include") && site_leaves_interfaces_open(mpirun)) {
    defaults["OMPI_MCA_btl_tcp_if_exclude"] = "127.0.0.1/8,sppp,docker,virbr";
  }
  std::erase_if(defaults, [&](const auto& entry) { return environment.contains(entry.first); });
  return defaults;
}

std::vector<std::string> mpirun_words(int ranks, const Environment& environment,
                                      const std::vector<SlurmNode>& nodes) {
  std::vector<std::string> words{mpi_launcher(), "-n", std::to_string(ranks), "--oversubscribe"};
  // With binding, concurrent launches on one machine would all use its first cores.
  if (!has_any(environment,
               {"OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"})) {
    words.insert(words.end(), {"--bind-to", "none"});
  }
  std::string hosts;
  for (const SlurmNode& node : nodes)
    hosts += fmt::format("{}{}:{}", hosts.empty() ? "" : ",", node.name, node.ranks);
  if (!hosts.empty()) words.insert(words.end(), {"--host", hosts});
  return words;
}

// From inside a step, a new step would wait for this one's CPUs unless it may overlap.
bool is_in_step(const Environment& environment) { return environment.contains("SLURM_STEP_ID"); }

// `srun`, without the binding that --gpus-per-task and --ntasks-per-gpu imply. That binding hides the other
// ranks' GPUs from each rank, and NCCL needs them for its transfers within a node.
std::vector<std::string> unbound_srun(int tasks, const Environment& environment) {
  if (environment.contains("SLURM_GPU_BIND")) return {"srun"};
  // From 23.11, Slurm exports an implied binding just like one that the user chose with --tres-bind.
  if (const auto bind = environment.find("SLURM_TRES_BIND"); bind != environment.end()) {
    if (bind->second.find("gpu:per_task:") != std::string::npos) return {"srun", "--gpu-bind=none"};
    if (bind->second.find("gpu:") != std::string::npos) return {"srun"};
  }
  // In older releases --gpu-bind=none unsets CUDA_VISIBLE_DEVICES, which can expose the GPUs of other jobs.
  // Without its variable, the step still gets the job's --gpus-per-task or --gpus.
  if (environment.contains("SLURM_GPUS_PER_TASK")) return {"env", "--unset=SLURM_GPUS_PER_TASK", "srun"};
  const int sharing = number_in(environment, "SLURM_NTASKS_PER_GPU").value_or(0);
  if (sharing < 1) return {"srun"};
  std::vector<std::string> words{"env", "--unset=SLURM_NTASKS_PER_GPU", "--unset=SLURM_NTASKS_PER_TRES",
                                 "srun"};
  if (!environment.contains("SLURM_GPUS"))
    words.push_back(fmt::format("--gpus={}", (tasks + sharing - 1) / sharing));
  return words;
}

std::vector<std::string> srun_words(int ranks, const Environment& environment,
                                    const std::vector<SlurmNode>& nodes) {
  std::vector<std::string> words = unbound_srun(ranks, environment);
  words.insert(words.end(), {"--ntasks=" + std::to_string(ranks), "--kill-on-bad-exit=1", "--export=ALL"});
  if (!environment.contains("SLURM_MPI_TYPE")) words.emplace_back("--mpi=pmix");
  std::vector<std::string> node_of_rank;
  int gpus = 0;
  for (const SlurmNode& node : nodes) {
    node_of_rank.insert(node_of_rank.end(), node.ranks, node.name);
    gpus += node.gpus;
  }
  // Unlike --ntasks-per-node, this is exact when the nodes' counts differ.
  if (!nodes.empty()) {
    words.insert(words.end(), {fmt::format("--nodes={}", nodes.size()), "--distribution=arbitrary",
                               fmt::format("--nodelist={}", fmt::join(node_of_rank, ","))});
  }
  if (gpus > 0) words.push_back(fmt::format("--gpus={}", gpus));
  if (is_in_step(environment)) words.emplace_back("--overlap");
  if (environment.contains("SLURM_JOB_ID") && !has_tasks_for(ranks, nodes, environment))
    words.emplace_back("--overcommit");
  return words;
}

// Asks a step with one task on each of `nodes` for its GPUs there. Empty if a node gives no answer.
std::vector<int> count_gpus(const std::vector<std::string>& nodes, const Environment& environment) {
  if (nodes.empty()) return {};
  Command command{{"srun", fmt::format("--nodes={}", nodes.size()), fmt::format("--ntasks={}", nodes.size()),
                   "--mpi=none"},
                  {}};
  if (is_in_step(environment)) command.words.emplace_back("--overlap");
  command.words.insert(command.words.end(),
                       {"/bin/sh", "-c", R"(echo "GPUs on $SLURMD_NODENAME: $SLURM_GPUS_ON_NODE")"});
  std::string output;
  try {
    const MemoryLog log;
    Process(command, log.path()).exit_code(std::chrono::minutes(1));
    output = read_file(log.path());
  } catch (const std::system_error&) {
    // The launch itself reports an srun that does not work.
    return {};
  }
  std::vector<int> counts;
  for (const std::string& node : nodes) {
    const std::string label = fmt::format("GPUs on {}: ", node);
    const size_t at = output.find(label);
    const auto count = at == std::string::npos ? std::nullopt : number_at(output.substr(at + label.size()));
    if (!count) return {};
    counts.push_back(*count);
  }
  return counts;
}

}  // namespace

std::string_view name_of(Launcher launcher) {
  if (launcher == Launcher::outer) return "outer";
  return launcher == Launcher::srun ? "srun" : "mpirun";
}

std::optional<OuterLaunch> outer_launch(const Environment& environment) {
  const auto read = [&](const char* rank_name, const char* size_name) -> std::optional<OuterLaunch> {
    const auto rank = number_in(environment, rank_name);
    const auto size = number_in(environment, size_name);
    if (!rank || !size) return std::nullopt;
    return OuterLaunch{*rank, *size};
  };
  if (const auto launch = read("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")) return launch;
  // A batch shell has SLURM_NTASKS and SLURM_PROCID too, but no step. A step of one task may be a shell.
  auto launch = read("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  if (!launch || launch->size == 1) return std::nullopt;
  launch->connected = has_any(environment, {"PMIX_RANK", "PMI_RANK"});
  return launch;
}

Launcher choose_launcher(const std::string& name, std::optional<int> ranks, const Environment& environment) {
  const std::optional<OuterLaunch> outer = outer_launch(environment);
  if (outer && !name.empty()) {
    throw InputError({}, "--launcher cannot be used when lockstep itself is started by mpirun or srun");
  }
  if (outer && ranks.value_or(outer->size) != outer->size) {
    throw InputError({}, fmt::format("lockstep was started on {}, which --ranks cannot change",
                                     counted(outer->size, "rank")));
  }
  if (outer) return Launcher::outer;
  return name == "srun" || (name.empty() && environment.contains("SLURM_JOB_ID")) ? Launcher::srun
                                                                                  : Launcher::mpirun;
}

std::vector<Lane> find_lanes(Launcher launcher, int ranks, int widest, const Environment& environment) {
  if (launcher == Launcher::outer) return {{.ranks = ranks, .is_indivisible = true}};
  // mpirun makes its own step, which cannot be told to ask for a part of the GPUs.
  if (launcher == Launcher::mpirun) return lanes_of(ranks, widest, environment);
  return lanes_of(ranks, widest, environment,
                  count_gpus(nodes_with_uncounted_gpus(environment), environment));
}

Command launch_command(Launcher launcher, int ranks, const std::vector<std::string>& program,
                       const Environment& environment, const std::vector<SlurmNode>& nodes) {
  Command command{{}, open_mpi_defaults(launcher, mpi_launcher(), environment)};
  if (launcher == Launcher::mpirun) {
    command.words = mpirun_words(ranks, environment, nodes);
    command.variables.merge(wheel_mpirun_variables());
  }
  if (launcher == Launcher::srun) command.words = srun_words(ranks, environment, nodes);
  command.words.insert(command.words.end(), program.begin(), program.end());
  return command;
}

fs::path rank_program() {
  fs::path program = environment_variable(kWheelRankProgram);
  if (program.empty()) program = fs::read_symlink("/proc/self/exe").replace_filename("lockstep-rank");
  if (access(program.c_str(), X_OK) != 0) {
    throw InputError({}, program.string() + " is missing; it must be in the same folder as lockstep");
  }
  return program;
}

}  // namespace lockstep
