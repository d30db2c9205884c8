#include "report/doctor_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launch/launcher.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

std::string finding_line(const std::string& json) { return std::string(kFindingPrefix) + json + "\n"; }

std::string rank_line(int index) {
  Json json = Json::parse(R"({"host": "n1", "torch": "2.13.0", "cpu_capability": "AVX2", "mpi": "Open MPI",
      "cuda": "13.0", "nccl": null, "backend": "staged", "device": "cuda:0", "why_cpu": null,
      "gpu": {"name": "Big", "uuid": "GPU-1", "memory": 80000000000}})");
  json["rank"] = index;
  return finding_line(Json{{"rank", json}}.dump());
}

std::string last_line() { return finding_line(R"({"done": true})"); }

TEST(Diagnosis, ListsGpusAndKeepsALaunchersChatterOutOfAGoodReport) {
  const Json diagnosis =
      diagnose({"srun", 2, "a warning\n0: " + rank_line(0) + "0: " + rank_line(1) + last_line()});
  EXPECT_EQ(diagnosis["ok"], true);
  EXPECT_EQ(diagnosis["output"], "a warning\n");
  EXPECT_THAT(diagnosis_text(diagnosis), HasSubstr("1  n1    cuda:0  Big  80"));
  EXPECT_THAT(diagnosis_text(diagnosis), testing::Not(HasSubstr("a warning")));
}

TEST(Diagnosis, RefusesRanksThatEachThinkTheyAreAlone) {
  const Json diagnosis = diagnose({"srun", 2, rank_line(0) + last_line() + rank_line(0) + last_line()});
  EXPECT_EQ(diagnosis["ok"], false);
  EXPECT_THAT(diagnosis_text(diagnosis), HasSubstr("the 2 ranks did not come up as one MPI job"));
}

TEST(Diagnosis, NamesTheCheckThatWasUnderWay) {
  const Json diagnosis =
      diagnose({"mpirun", 1, rank_line(0) + finding_line(R"({"trying": "rotate"})"), "it hung"});
  EXPECT_EQ(diagnosis["ok"], false);
  EXPECT_EQ(diagnosis["checks"][0]["problem"], "it hung, during rotate");
}

}  // namespace
}  // namespace lockstep
