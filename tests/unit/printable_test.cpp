#include "core/printable.h"

#include <gtest/gtest.h>

#include <chrono>
#include <random>

#include "cases/source.h"
#include "core/format.h"
#include "os/file_io.h"
#include "os/process.h"
#include "terminal/style.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

TEST(Printable, KeepsTextAndEscapesEverythingElse) {
  EXPECT_EQ(printable("é 模型 🙂 a\\b\n\tc"), "é 模型 🙂 a\\b\n\tc");
  EXPECT_EQ(printable_line("a\n\tb"), R"(a\n\tb)");
  EXPECT_EQ(printable(std::string("\x1b[2J\r\0\x7f", 7)), R"(\x1b[2J\x0d\x00\x7f)");
  // A C1 control, a line separator, and a character that XML forbids.
  EXPECT_EQ(printable("\xc2\x9b \xe2\x80\xa8 \xef\xbf\xbf"), R"(\xc2\x9b \xe2\x80\xa8 \xef\xbf\xbf)");
  // Overlong, a surrogate, past U+10FFFF, and truncated.
  EXPECT_EQ(printable("\xc0\xbc \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80"),
            R"(\xc0\xbc \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80)");
}

TEST(Printable, GivesValidUtf8AndIsIdempotent) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string safe = printable_line(bytes);
    EXPECT_EQ(find_invalid_utf8(safe), std::string::npos);
    EXPECT_TRUE(std::ranges::none_of(safe, is_control));
    EXPECT_EQ(printable_line(safe), safe);
  }
}

TEST(Printable, StyleKeepsOnlyColourCodes) {
  const Style colours{true};
  const std::string text = colours.bold("a\x1b[2J") + "\x1b]0;title\a\x1b[3";
  EXPECT_EQ(colours.safe(text), colours.bold(R"(a\x1b[2J)") + R"(\x1b]0;title\x07\x1b[3)");
  EXPECT_EQ(Style{}.safe(colours.bold("a")), R"(\x1b[1ma\x1b[0m)");
}

TEST(Printable, ShellCommandIsPrintableAndPreservesEveryByte) {
  std::string word;
  for (int byte = 1; byte < 256; ++byte) word += {static_cast<char>(byte), '7'};
  const std::string command = shell_command({"printf", "%s", word});
  EXPECT_EQ(printable_line(command), command);
  const ScratchFolder folder;
  Process shell({{"bash", "-c", command}}, folder.path() / "out");
  EXPECT_EQ(shell.exit_code(std::chrono::minutes(1)), 0);
  EXPECT_EQ(read_file(folder.path() / "out"), word);
}

}  // namespace
}  // namespace lockstep
