#include "launch/launcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Key;
using testing::Not;
using testing::Pair;

Environment batch_shell(const Environment& more = {}) {
  Environment environment = more;
  environment.insert(
      {{"SLURM_JOB_ID", "7"}, {"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}, {"SLURM_JOB_NUM_NODES", "2"}});
  return environment;
}

Environment variables(Launcher launcher, const Environment& environment) {
  return launch_command(launcher, 2, {"rank"}, environment).variables;
}

TEST(Launcher, TunesOpenMpiForOneHostOnly) {
  EXPECT_THAT(variables(Launcher::mpirun, {}),
              AllOf(Contains(Pair("OMPI_MCA_pml", "ob1")), Contains(Key("OMPI_MCA_btl")),
                    Contains(Pair("OMPI_MCA_mpi_yield_when_idle", "1")), Contains(Key("HOME"))));
  for (const Environment& cluster : {batch_shell(), Environment{{"PBS_NODEFILE", "nodes"}}}) {
    EXPECT_THAT(variables(Launcher::mpirun, cluster),
                AllOf(Not(Contains(Key("OMPI_MCA_pml"))), Not(Contains(Key("OMPI_MCA_btl")))));
  }
}

TEST(Launcher, LeavesTheUsersSettingsAlone) {
  const Environment own{{"OMPI_MCA_pml", "ucx"}, {"OMPI_MCA_mpi_yield_when_idle", "0"}, {"HOME", "/nowhere"}};
  for (const auto& [name, value] : variables(Launcher::mpirun, own)) {
    EXPECT_THAT(name, testing::StartsWith("OMPI_ALLOW_RUN_AS_ROOT"));
  }
  EXPECT_THAT(variables(Launcher::srun, batch_shell({{"OMPI_MCA_btl_tcp_if_include", "ib0"}})),
              Not(Contains(Key("OMPI_MCA_btl_tcp_if_exclude"))));
  const ScratchFolder home;
  home.write(".openmpi/mca-params.conf", "pml = ucx\n");
  EXPECT_THAT(variables(Launcher::mpirun, {{"HOME", home.path()}}), Not(Contains(Key("OMPI_MCA_pml"))));
  EXPECT_THAT(
      launch_command(Launcher::mpirun, 2, {"rank"}, {{"OMPI_MCA_hwloc_base_binding_policy", "core"}}).words,
      Not(Contains("--bind-to")));
}

TEST(Launcher, UsesTheAllocationInABatchShell) {
  EXPECT_EQ(choose_launcher("", std::nullopt, {}), Launcher::mpirun);
  EXPECT_EQ(choose_launcher("", std::nullopt, batch_shell()), Launcher::srun);
  EXPECT_EQ(allocated_ranks(batch_shell()), 8);
  EXPECT_THAT(
      launch_command(Launcher::srun, 8, {"rank"}, batch_shell()).words,
      ElementsAre("srun", "--ntasks=8", "--kill-on-bad-exit=1", "--export=ALL", "--mpi=pmix", "rank"));
  EXPECT_THAT(launch_command(Launcher::srun, 9, {"rank"}, batch_shell({{"SLURM_MPI_TYPE", "pmi2"}})).words,
              AllOf(Contains("--overcommit"), Not(Contains("--mpi=pmix"))));
}

TEST(Launcher, KeepsALaunchToItsNodes) {
  const auto words = [](Launcher launcher) {
    return launch_command(launcher, 6, {"rank"}, batch_shell(), {{"n3", 4}, {"n4", 2}}).words;
  };
  EXPECT_THAT(words(Launcher::srun), AllOf(Contains("--nodes=2"), Contains("--distribution=arbitrary"),
                                           Contains("--nodelist=n3,n3,n3,n3,n4,n4")));
  EXPECT_THAT(words(Launcher::mpirun), AllOf(Contains("--host"), Contains("n3:4,n4:2")));
}

// The variables are those that sbatch exports: the first two jobs' in 25.05, and the third's in 22.05.
TEST(Launcher, UndoesOnlyAGpuBindingThatSlurmImplied) {
  const auto start = [](const Environment& job) {
    std::vector<std::string> words = launch_command(Launcher::srun, 8, {"rank"}, batch_shell(job)).words;
    words.erase(std::ranges::find(words, "--ntasks=8"), words.end());
    return words;
  };
  EXPECT_THAT(start({{"SLURM_GPUS_PER_TASK", "1"}, {"SLURM_TRES_BIND", "gres/gpu:per_task:1"}}),
              ElementsAre("srun", "--gpu-bind=none"));
  EXPECT_THAT(start({{"SLURM_TRES_PER_TASK", "gres/gpu=1"}, {"SLURM_TRES_BIND", "gres/gpu:per_task:1"}}),
              ElementsAre("srun", "--gpu-bind=none"));
  EXPECT_THAT(start({{"SLURM_GPUS_PER_TASK", "1"}}),
              AllOf(Contains("--unset=SLURM_GPUS_PER_TASK"), Not(Contains("--gpu-bind=none"))));
  for (const Environment& job :
       {Environment{{"SLURM_GPUS_PER_NODE", "4"}},
        Environment{{"SLURM_GPUS_PER_TASK", "1"}, {"SLURM_TRES_BIND", "gres/gpu:closest"}},
        Environment{{"SLURM_GPU_BIND", "per_task:1"}, {"SLURM_TRES_BIND", "gres/gpu:per_task:1"}}}) {
    EXPECT_THAT(start(job), ElementsAre("srun"));
  }
}

TEST(Launcher, TellsAStepFromAShell) {
  EXPECT_EQ(choose_launcher("", std::nullopt, batch_shell({{"SLURM_STEP_NUM_TASKS", "1"}})), Launcher::srun);
  Environment step = batch_shell({{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PROCID", "3"}});
  EXPECT_THAT(outer_launch(step), testing::Optional(testing::FieldsAre(3, 4, false)));
  step["PMIX_RANK"] = "3";
  EXPECT_THAT(outer_launch(step), testing::Optional(testing::FieldsAre(3, 4, true)));
  // mpirun starts its daemons as a step of their own.
  step.insert({{"OMPI_COMM_WORLD_RANK", "9"}, {"OMPI_COMM_WORLD_SIZE", "16"}});
  EXPECT_THAT(outer_launch(step), testing::Optional(testing::FieldsAre(9, 16, true)));
}

}  // namespace
}  // namespace lockstep
