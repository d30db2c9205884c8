#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <sstream>

#include "store/activation_file.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

Array letters(char letter, int64_t count) {
  Array array(DType::uint8, {count});
  std::ranges::fill(array.as<char>(), letter);
  return array;
}

void write_file(const fs::path& file, int taps, int64_t tap_bytes) {
  ActivationWriter writer(file, "id", "variant");
  std::vector<std::string> order;
  for (int i = 0; i < taps; ++i) {
    order.push_back(fmt::format("tap.{}", i));
    writer.add_tap(0, order.back(), letters('Q', tap_bytes));
  }
  writer.commit(order, {{.tap = "tap.0", .note = "a note"}});
}

std::string contents_of(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
}

// Returns everything that a reader finds in the file, as text, or its error message.
std::string read_back(const fs::path& file) {
  try {
    const ActivationReader reader(file);
    std::string text = fmt::format("{} {}", reader.combination(), reader.tap_order());
    for (const int64_t sample : reader.samples()) {
      for (const std::string& tap : reader.taps(sample)) {
        const Array values = reader.tap(sample, tap).value_or(Array());
        text += fmt::format(" {} {} {} {} {}", sample, tap, name_of(values.dtype()), values.shape(),
                            values.as<uint8_t>());
      }
    }
    for (const TapRow& row : reader.figures())
      text += fmt::format(" {} {} {}", row.tap, row.figures.mismatched, row.note);
    return text;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

class DamagedActivations : public testing::Test {
 protected:
  void SetUp() override {
    write_file(file, 2, 16);
    contents = contents_of(file);
  }
  std::string read_as(const std::string& bytes) const {
    fs::remove(file);
    return read_back(folder.write("run.h5", bytes));
  }
  std::string error(const std::string& where, const std::string& cause) const {
    return fmt::format("cannot read {}{}: {}", where, file.string(), cause);
  }

  ScratchFolder folder;
  fs::path file = folder.path() / "run.h5";
  std::string contents;
};

TEST_F(DamagedActivations, ReportTheTensorWithAFlippedBit) {
  contents.at(contents.find("QQQQ")) ^= 1;
  EXPECT_EQ(read_as(contents),
            error("/samples/0/taps/tap.0 in ", "it is damaged (its checksum does not match)"));
  EXPECT_THROW(read_hdf5_dataset(file, "/samples/0/taps/tap.0"), std::runtime_error);
}

TEST_F(DamagedActivations, ReportAFlippedBitInTheFigures) {
  contents.at(contents.find("a note")) ^= 1;
  EXPECT_EQ(read_as(contents), error("/figures in ", "it is damaged (its checksum does not match)"));
}

TEST_F(DamagedActivations, ReportAFlippedBitInALargeTapOrder) {
  ActivationWriter(file, "id", "variant").commit(std::vector<std::string>(20000, "a.tap"), {});
  contents = contents_of(file);
  contents.at(contents.find("a.tapa.tap")) ^= 1;
  EXPECT_EQ(read_as(contents), error("", "its tap order is damaged"));
}

TEST_F(DamagedActivations, NeverReturnWrongValuesWhicheverByteChanges) {
  const std::string intact = read_as(contents);
  ASSERT_THAT(intact, HasSubstr("a note"));
  testing::internal::CaptureStderr();
  for (size_t at = 0; at < contents.size(); ++at) {
    std::string damaged = contents;
    damaged[at] ^= 0x10;
    EXPECT_THAT(read_as(damaged), testing::AnyOf(intact, testing::StartsWith("cannot read ")))
        << "byte " << at;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(DamagedActivations, AreRejectedWhenTruncatedAtAnyLength) {
  EXPECT_EQ(read_as(contents.substr(0, contents.size() - 1)), error("", "the file is cut short"));
  for (size_t size = contents.size() - 1; size-- > 0;) {
    fs::resize_file(file, size);
    ASSERT_THAT(read_back(file), testing::StartsWith(error("", ""))) << size << " bytes";
  }
}

TEST_F(DamagedActivations, AreDistinguishedFromNonHdf5AndMissingFiles) {
  EXPECT_EQ(read_as("plain text\n"), error("", "it is not an HDF5 file"));
  fs::remove(file);
  EXPECT_EQ(read_back(file), error("", "No such file or directory"));
}

// Writes under increasing file size limits, so that each stage of writing fails in turn.
void fill_the_disk(const fs::path& file, int taps, int64_t tap_bytes) {
  write_file(file, taps, tap_bytes);
  const uintmax_t needed = fs::file_size(file);
  fs::remove(file);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, SIG_IGN);
  for (uintmax_t missing = needed; missing > 0; missing -= 1 + (missing / 8)) {
    const rlimit tight{.rlim_cur = needed - missing, .rlim_max = usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    std::string message;
    try {
      write_file(file, taps, tap_bytes);
    } catch (const std::runtime_error& error) {
      message = error.what();
    }
    setrlimit(RLIMIT_FSIZE, &usual);
    if (message != "cannot write " + file.string() + ": File too large" ||
        !fs::is_empty(file.parent_path())) {
      fmt::print(stderr, "{} bytes short: '{}'\n", missing, message);
    }
  }
  write_file(file, taps, tap_bytes);
  std::exit(ActivationReader(file).tap(0, "tap.0") ? 0 : 1);
}

TEST(FullDiskDeathTest, ThrowsOnceLeavesNoFileAndAllowsLaterWrites) {
  const ScratchFolder folder;
  EXPECT_EXIT(fill_the_disk(folder.path() / "run.h5", 50, 4), testing::ExitedWithCode(0), "^$");
  EXPECT_EXIT(fill_the_disk(folder.path() / "run.h5", 3, 100000), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace lockstep
