#include "core/format.h"

#include <gtest/gtest.h>

#include "os/file_io.h"
#include "os/process.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

TEST(Format, ListsRangesUpToALimit) {
  EXPECT_EQ(range_list({{0, 2}, {5, 6}, {8, 12}}), "0-1, 5, 8-11");
  EXPECT_EQ(range_list({{0, 2}, {5, 6}, {8, 12}}, 2), "0-1, 5, ...");
  EXPECT_EQ(range_list({{0, 2}, {5, 6}}, 2), "0-1, 5");
}

TEST(Format, ListsRanks) {
  EXPECT_EQ(rank_list({3}), "rank 3");
  EXPECT_EQ(rank_list({0, 1}), "ranks 0, 1");
  EXPECT_EQ(rank_list({0, 1, 2, 3, 6, 8, 9}), "ranks 0-3, 6, 8, 9");
}

TEST(Format, RoundsSizesAndTimesIntoTheNextUnit) {
  EXPECT_EQ(byte_size(999), "999 B");
  EXPECT_EQ(byte_size(999'600), "1.0 MB");
  EXPECT_EQ(byte_size(750e9), "750 GB");
  EXPECT_EQ(duration_text(0.42), "0.4 s");
  EXPECT_EQ(duration_text(59.7), "1 min 0 s");
  EXPECT_EQ(duration_text(7500), "2 h 5 min");
}

TEST(Format, ParsesDurations) {
  EXPECT_EQ(parse_duration("90"), 90);
  EXPECT_EQ(parse_duration("0.5s"), 0.5);
  EXPECT_EQ(parse_duration("1h30m"), 5400);
  EXPECT_EQ(parse_duration("2:30"), 150);
  EXPECT_EQ(parse_duration("01:30:00"), 5400);
  EXPECT_EQ(parse_duration("1-02:00:05"), 93605);
  for (const char* bad : {"", "-5", "h", "5x", "1h30", "1:", "1:2:3:4", "inf", "1e3", "5 s", "1-2"}) {
    EXPECT_EQ(parse_duration(bad), std::nullopt) << bad;
  }
}

TEST(Format, QuotesSoThatARealShellGetsTheSameWords) {
  const std::vector<std::string> words{"a=1,b/c", "",  "two words", "it's",   "$HOME", "*",    "[1,2]",
                                       "{a,b}",   "~", "#",         "a\"b\\", "x;y",   "`id`", "new\nline"};
  std::vector<std::string> command{"printf", "<%s>"};
  std::string expected;
  for (const std::string& word : words) {
    command.push_back(word);
    expected += "<" + word + ">";
  }
  const ScratchFolder folder;
  Process shell({{"bash", "-c", shell_command(command)}}, folder.path() / "out");
  EXPECT_EQ(shell.exit_code(std::chrono::minutes(1)), 0);
  EXPECT_EQ(read_file(folder.path() / "out"), expected);
  EXPECT_EQ(shell_command({"--only", "c/seed=0,tp=2"}), "--only c/seed=0,tp=2");
}

}  // namespace
}  // namespace lockstep
