#include "terminal/progress.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "os/file_io.h"

namespace lockstep {
namespace {

void make_progress() {
  Progress progress(10);
  for (const size_t done : {0, 1, 5}) progress.update(done);
  progress.note("rank 1 said \x1b[2J");
  progress.update(10);
}

std::string progress_on_terminal(unsigned short columns) {
  setenv("TERM", "xterm", 1);
  const FileDescriptor master(posix_openpt(O_RDWR | O_NOCTTY));
  EXPECT_EQ(unlockpt(master.get()), 0);
  {
    const FileDescriptor terminal = open_file(ptsname(master.get()), O_RDWR | O_NOCTTY);
    const winsize size{.ws_row = 24, .ws_col = columns};
    ioctl(terminal.get(), TIOCSWINSZ, &size);
    const FileDescriptor saved(dup(STDERR_FILENO));
    dup2(terminal.get(), STDERR_FILENO);
    make_progress();
    dup2(saved.get(), STDERR_FILENO);
  }
  std::string shown;
  std::array<char, 256> block{};
  for (ssize_t got = 0; (got = read(master.get(), block.data(), block.size())) > 0;)
    shown.append(block.data(), got);
  return shown;
}

TEST(Progress, ATerminalGetsABarWithTheTimeLeft) {
  const std::string shown = progress_on_terminal(100);
  EXPECT_THAT(shown, testing::ContainsRegex("\r\\[#{15}\\.{15}\\] 5/10 done, about [0-9.]+ s left"));
  EXPECT_THAT(shown, testing::HasSubstr("\r\x1b[Krank 1 said \\x1b[2J\r\n"));
  EXPECT_THAT(shown, testing::EndsWith("10/10 done\x1b[K\r\x1b[K"));
}

TEST(Progress, TheBarNeverWraps) {
  EXPECT_THAT(progress_on_terminal(20), testing::HasSubstr("\r[######] 10/10 done\x1b[K"));
  EXPECT_THAT(progress_on_terminal(20), testing::ContainsRegex("\r5/10 done, about ..\x1b"));
}

TEST(Progress, ALogGetsPlainLines) {
  testing::internal::CaptureStderr();
  make_progress();
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "rank 1 said \\x1b[2J\n10/10 done\n");
}

}  // namespace
}  // namespace lockstep
