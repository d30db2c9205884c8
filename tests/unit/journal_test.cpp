#include "results/journal.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launch/past_launches.h"
#include "os/file_io.h"
#include "results/job.h"
#include "results/rank_protocol.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using End = Outcome::End;
using testing::ElementsAre;

// A run folder with one launch, of a reference, its oracle and one variant.
class Journal : public testing::Test {
 protected:
  Journal() {
    Job job;
    for (const lockstep::Run& run : plan.runs) {
      job.slots.push_back({run.id});
      folder.write(run.file, "");
    }
    write_job(paths, job);
  }

  void finish(size_t run) const {
    append_event(journal, event::Started{plan.runs[run].id});
    append_event(journal, event::Loaded{plan.runs[run].id});
    append_event(journal, event::Ended{plan.runs[run].id, Outcome::ended(End::finished, "")});
  }
  std::vector<size_t> pending() const { return read_past_launches(plan, paths).outcomes.pending(); }

  Plan plan = make_plan({load_text(small_case("matrix: {batch: 2}"))});
  ScratchFolder folder;
  RunPaths paths{folder.path()};
  fs::path journal = paths.rank_journal(1, 0);
};

TEST_F(Journal, CutAtEveryByteKeepsJustTheRunsThatHadEnded) {
  append_event(journal, event::Joined{0, "n1", 42, Json::object()});
  std::vector<uintmax_t> ends;
  for (size_t run = 0; run < plan.runs.size(); ++run) {
    finish(run);
    ends.push_back(fs::file_size(journal));
  }
  ASSERT_EQ(ends.size(), 3);
  for (uintmax_t size = ends.back() + 1; size-- > 0;) {
    fs::resize_file(journal, size);
    std::vector<size_t> expected;
    for (size_t run = 0; run < ends.size(); ++run) {
      if (ends[run] > size) expected.push_back(run);
    }
    ASSERT_EQ(pending(), expected) << "cut at " << size;
  }
}

TEST_F(Journal, GrowingByteByByteGivesEachEventOnceAndWhole) {
  for (const Event& event : std::vector<Event>{
           event::Joined{1, "n1", 42, {{"device", "cpu"}}}, event::Started{"a"}, event::Loaded{"a"},
           event::Parted{"a"}, event::Overdue{1, "a", {"to_q", "all_reduce"}},
           event::Ended{"a", Outcome::ended(End::error, "two\nlines")},
           event::Died{1, "n1", 9, 137, int64_t{1} << 50}, event::Failed{"no", true, {{{"a.yaml"}, "bad"}}},
           event::Closed{}, event::Step{"loading", true}, event::Checked{"rotate", "hung"},
           event::Result{{{"status", "pass"}}}}) {
    append_event(journal, event);
  }
  const fs::path growing = folder.path() / "growing";
  const fs::path copy = folder.path() / "copy";
  JournalReader reader({growing});
  for (const char byte : read_file(journal)) {
    append_to_file(growing, std::string(1, byte));
    for (const Event& event : reader.read_new()) append_event(copy, event);
  }
  EXPECT_EQ(read_file(copy), read_file(journal));
}

TEST_F(Journal, SkipsADamagedLineButRejectsALaterSchema) {
  finish(0);
  append_to_file(journal, std::string("\0\0\0\n", 4) + R"({"schema":1,"event":"ended"})" + "\n");
  finish(2);
  EXPECT_THAT(pending(), ElementsAre(1));
  append_to_file(journal, "{\"schema\":2}\n");
  EXPECT_THROW(pending(), InputError);
}

TEST_F(Journal, AcceptsAReasonThatIsNotUtf8) {
  append_event(journal, event::Ended{plan.runs[0].id, Outcome::ended(End::crashed, "log: \xff\xfe")});
  EXPECT_THAT(pending(), ElementsAre(1, 2));
}

TEST_F(Journal, ARunWhoseFileIsGoneIsPendingAgain) {
  for (const size_t run : {0, 1, 2}) finish(run);
  fs::remove(folder.path() / plan.runs[1].file);
  EXPECT_THAT(pending(), ElementsAre(1));
}

TEST_F(Journal, ADeathInAnUnclosedLaunchFailsItsRunAndItsVariants) {
  append_event(journal, event::Started{plan.runs[0].id});
  append_event(journal, event::Died{0, "n1", 11, 139, 0});
  const Outcome variant =
      read_past_launches(plan, paths).outcomes.inherited_failure(plan.runs[2]).value_or(Outcome{});
  EXPECT_EQ(variant.end, End::error);
  EXPECT_EQ(variant.reason, "its reference crashed: rank 0 on n1 was killed by signal 11 (SIGSEGV)");

  // If the supervisor closed the launch and blamed no run, it caused the death itself.
  append_event(paths.supervisor_journal(1), event::Closed{});
  EXPECT_THAT(pending(), ElementsAre(0, 1, 2));
}

TEST(OutcomeJson, KeepsItsCauseAndDerivesOneOnlyForOldJournals) {
  const auto cause_of = [](const std::string& reason, bool is_old) {
    Json json = to_json(Outcome::ended(Outcome::End::error, reason));
    if (is_old) json.erase("cause");
    return outcome_from_json(json).cause;
  };
  EXPECT_EQ(cause_of("ValueError: ten only", false), FailureCause::other);
  EXPECT_EQ(cause_of("ValueError: ten only", true), FailureCause::rejected_inputs);
  EXPECT_EQ(cause_of("TypeError: no such argument", true), FailureCause::other);
  EXPECT_EQ(cause_of("RuntimeError: CUDA error: an illegal memory access", true), FailureCause::other);
  EXPECT_EQ(outcome_from_json(to_json(Outcome{.cause = FailureCause::gpu_memory})).cause,
            FailureCause::gpu_memory);
}

TEST(RankCommand, SurvivesEncodingWithAnyPath) {
  for (const char* folder : {"", "/a b/ c\n\xff"}) {
    EXPECT_THAT(RankCommand::decode(RankCommand{RankCommand::Kind::run, folder, 3, "cuda"}.encode()),
                testing::FieldsAre(RankCommand::Kind::run, fs::path(folder), 3, "cuda"));
  }
  EXPECT_THROW(RankCommand::decode("--help"), std::runtime_error);
}

}  // namespace
}  // namespace lockstep
