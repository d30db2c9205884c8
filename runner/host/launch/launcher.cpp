#include "launch/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "core/error.h"
#include "core/format.h"
#include "os/installation.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::optional<int> number_in(const Environment& environment, const char* name) {
  const auto found = environment.find(name);
  if (found == environment.end()) return std::nullopt;
  const std::string& text = found->second;
  int value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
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

Environment open_mpi_defaults(Launcher launcher, const Environment& environment) {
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

std::vector<std::string> srun_words(int ranks, const Environment& environment,
                                    const std::vector<SlurmNode>& nodes) {
  std::vector<std::string> words{"srun", "--ntasks=" + std::to_string(ranks), "--kill-on-bad-exit=1",
                                 "--export=ALL"};
  if (!environment.contains("SLURM_MPI_TYPE")) words.emplace_back("--mpi=pmix");
  if (!nodes.empty())
    words.insert(words.end(), {fmt::format("--nodes={}", nodes.size()), "--nodelist=" + names_of(nodes)});
  // From inside a step, a new step would wait for this one's CPUs.
  if (environment.contains("SLURM_STEP_ID")) words.emplace_back("--overlap");
  if (environment.contains("SLURM_JOB_ID") && ranks > allocated_ranks(environment).value_or(0)) {
    words.emplace_back("--overcommit");
  }
  return words;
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

Command launch_command(Launcher launcher, int ranks, const std::vector<std::string>& program,
                       const Environment& environment, const std::vector<SlurmNode>& nodes) {
  Command command{{}, open_mpi_defaults(launcher, environment)};
  if (launcher == Launcher::mpirun) command.words = mpirun_words(ranks, environment, nodes);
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
