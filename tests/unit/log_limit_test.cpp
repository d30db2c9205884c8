#include "os/log_limit.h"

#include <gtest/gtest.h>

#include "os/file_io.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

TEST(LogLimit, KeepsTheStartAndTheEndWithOneNoteBetween) {
  const ScratchFolder folder;
  const std::string start(100, 's');
  const std::filesystem::path log = folder.write("log", start + std::string(300, 'm'));
  limit_log(log, 400);
  EXPECT_EQ(std::filesystem::file_size(log), 400);
  for (const char letter : {'a', 'b'}) {
    append_to_file(log, std::string(300, letter));
    limit_log(log, 400);
    EXPECT_EQ(read_file(log), start + "\n[lockstep removed output here to limit the size of this log]\n" +
                                  std::string(100, letter));
  }
}

}  // namespace
}  // namespace lockstep
