#include "report/doctor_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

using testing::HasSubstr;

event::Joined gpu_rank(int rank) {
  return {rank, "n1", 42, Json::parse(R"({"torch": "2.13.0", "cpu_capability": "AVX2", "mpi": "Open MPI",
      "cuda": "13.0", "nccl": null, "backend": "staged", "device": "cuda:0", "why_cpu": null,
      "gpu": {"name": "Big", "uuid": "GPU-1", "memory": 80000000000}})")};
}

TEST(Diagnosis, ListsGpusAndHidesTheLaunchersOutputIfAllIsWell) {
  const Json diagnosis =
      diagnose({.ranks = 2}, {{gpu_rank(0), gpu_rank(1)}, "a warning\n0: " + encode_event(gpu_rank(0))});
  EXPECT_EQ(diagnosis["ok"], true);
  EXPECT_EQ(diagnosis["output"], "a warning\n");
  EXPECT_THAT(diagnosis_text(diagnosis), HasSubstr("1  n1    cuda:0  Big  80"));
  EXPECT_THAT(diagnosis_text(diagnosis), testing::Not(HasSubstr("a warning")));
}

TEST(Diagnosis, FailsIfTheRanksAreSeparateMpiJobs) {
  const Json diagnosis = diagnose({.ranks = 2}, {{gpu_rank(0), gpu_rank(0)}});
  EXPECT_EQ(diagnosis["ok"], false);
  EXPECT_THAT(diagnosis_text(diagnosis), HasSubstr("the 2 ranks did not come up as one MPI job"));
}

TEST(Diagnosis, NamesTheCheckThatWasRunning) {
  TaskOutcome outcome{.error = "it hung", .step = {"rotate"}};
  outcome.events = {gpu_rank(0), outcome.step};
  EXPECT_EQ(diagnose({}, outcome)["checks"][0]["problem"], "it hung, during rotate");
  outcome.events.emplace_back(event::Checked{"rotate"});
  EXPECT_EQ(diagnose({}, outcome)["checks"][0]["problem"], "it hung");
}

}  // namespace
}  // namespace lockstep
