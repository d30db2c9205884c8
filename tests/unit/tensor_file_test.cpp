#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "formats/npy.h"
#include "formats/safetensors.h"
#include "tensor_files.h"

namespace lockstep {
namespace {

using namespace tensor_files;
using testing::ElementsAre;
using testing::HasSubstr;

class TensorFile : public testing::Test {
 protected:
  // Truncating a file in place makes ext4 wait for the disk, which adds up over thousands of rounds.
  std::filesystem::path write_new(const std::string& contents) const {
    std::filesystem::remove(folder_.path() / "x");
    return folder_.write("x", contents);
  }
  std::string safetensors_error(const std::string& contents) const {
    return input_error_of(folder_, [&] {
      for (const auto& entry : open_safetensors(write_new(contents))) entry.second.read();
    });
  }
  std::string header_error(const std::string& header, size_t data_bytes) const {
    return safetensors_error(raw_safetensors(header, std::string(data_bytes, '\0')));
  }
  std::string npy_error(const std::string& contents) const {
    return input_error_of(folder_, [&] { open_npy(write_new(contents)).read(); });
  }

  ScratchFolder folder_;
  // The three bytes of "a" leave the others unaligned.
  std::map<std::string, Array> tensors_{{"a", counting({3}, DType::int8)},
                                        {"b", counting({2, 3})},
                                        {"empty", counting({0, 4})},
                                        {"scalar", counting({}, DType::bfloat16, 7)}};
  std::string npy_ = npy("'<f4'", "(2, 3)", bytes_of(counting({2, 3})));
};

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "F32") {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape, offsets);
}

std::string mutated(std::string contents, std::mt19937& random) {
  constexpr std::string_view kSyntaxCharacters = "{}[]()\"',:-.e0199\\ \xFF";
  for (auto edits = 1 + (random() % 3); edits > 0; --edits) {
    const char letter = random() % 4 == 0 ? static_cast<char>(random())
                                          : kSyntaxCharacters[random() % kSyntaxCharacters.size()];
    contents[random() % contents.size()] = letter;
  }
  return contents;
}

TEST_F(TensorFile, SafetensorsGivesAlignedCopiesThatOutliveTheFile) {
  std::map<std::string, Array> read;
  for (const auto& [name, stored] : open_safetensors(folder_.write("x", safetensors(tensors_)))) {
    read[name] = stored.read();
  }
  folder_.write("x", "");
  ASSERT_EQ(read.size(), tensors_.size());
  for (const auto& [name, array] : read) {
    EXPECT_TRUE(same_bits(array, tensors_.at(name))) << name;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array.bytes().data()) % size_of(array.dtype()), 0U) << name;
  }
}

TEST_F(TensorFile, AShardOfAHugeFileTouchesOnlyItsOwnBytes) {
  // A sparse file of 16 GiB.
  constexpr int64_t kRows = int64_t{1} << 30;
  const std::string header =
      "{" + entry("w", fmt::format("[{},4]", kRows), fmt::format("[0,{}]", kRows * 16)) + "}";
  const auto file = folder_.write("x", raw_safetensors(header, bytes_of(counting({2, 4}))));
  std::filesystem::resize_file(file, 8 + header.size() + (kRows * 16));
  const Array part = open_safetensors(file).at("w").read(Shard{0, kRows, {{1, 2}, {kRows - 1, kRows}}});
  EXPECT_THAT(numbers_in(part), ElementsAre(4, 5, 6, 7, 0, 0, 0, 0));
}

TEST_F(TensorFile, AnyNonzeroByteIsTrue) {
  const auto file = folder_.write("x", npy("'|b1'", "(3,)", std::string("\x00\x01\xFF", 3)));
  EXPECT_EQ(bytes_of(open_npy(file).read()), std::string("\x00\x01\x01", 3));
}

TEST_F(TensorFile, ReportsTruncationAtAnyByte) {
  const std::string whole = safetensors(tensors_);
  for (size_t size = 1; size < whole.size(); ++size) {
    ASSERT_THAT(safetensors_error(whole.substr(0, size)), HasSubstr("x: error: truncated: ")) << size;
  }
  for (size_t size = 1; size < npy_.size(); ++size) {
    ASSERT_THAT(npy_error(npy_.substr(0, size)), HasSubstr("x: error: truncated: ")) << size;
  }
}

TEST_F(TensorFile, SafetensorsReportsAnInvalidHeader) {
  const std::string a = entry("a", "[2]", "[0,8]");
  EXPECT_EQ(header_error(R"({"__metadata__":{"format":"pt"},)" + a + "}   ", 8), "");
  EXPECT_EQ(header_error("{" + a + "}", 7),
            "x: error: truncated: the file has 69 bytes, and its header describes 70");
  EXPECT_EQ(header_error("{" + a + "}", 9),
            "x: error: too long: the file has 71 bytes, and its header describes 70");
  EXPECT_EQ(header_error("{" + a + "," + entry("b", "[2]", "[4,12]") + "}", 12),
            "x: error: tensors 'a' and 'b' overlap");
  EXPECT_EQ(header_error("{" + a + "," + entry("b", "[1]", "[12,16]") + "}", 16),
            "x: error: the 4 bytes before tensor 'b' belong to no tensor");
  EXPECT_EQ(header_error("{" + a + "," + a + "}", 8), "x: error: the header lists tensor 'a' twice");
  EXPECT_EQ(header_error("{" + entry("a", "[3]", "[0,8]") + "}", 8),
            "x: error: tensor 'a' is float32 [3], which takes 12 bytes, but the header gives it 8");
  EXPECT_EQ(header_error("{" + entry("a", "[4294967296,4294967296]", "[0,0]") + "}", 0),
            "x: error: tensor 'a' has the impossible shape [4294967296, 4294967296]");
  EXPECT_EQ(header_error("{" + entry("a", "[-2]", "[0,8]") + "}", 8),
            "x: error: tensor 'a' has no valid `shape`");
  for (const char* offsets : {"[8,0]", "[0]", "[0,8.0]", "[0,18446744073709551615]", "null"}) {
    EXPECT_EQ(header_error("{" + entry("a", "[2]", offsets) + "}", 8),
              "x: error: tensor 'a' has no valid `data_offsets`");
  }
  EXPECT_EQ(header_error("{" + entry("a", "[8]", "[0,4]", "F4") + "}", 4),
            "x: error: tensor 'a' has dtype F4, which is not supported");
  EXPECT_EQ(header_error(R"({"a":3})", 0), "x: error: tensor 'a' has no valid `dtype`");
  EXPECT_EQ(header_error(R"({"a":tru})", 0),
            "x: error: the header is not valid JSON: invalid literal (at byte 16)");
  EXPECT_EQ(header_error(R"({"a":)" + std::string(50'000, '[') + std::string(50'000, ']') + "}", 0),
            "x: error: the header is nested more than 64 deep (at byte 77)");
  EXPECT_EQ(safetensors_error(length_field(UINT64_MAX, 8) + "{}"),
            "x: error: the header claims 18446744073709551615 bytes, and the format allows 100000000");
}

TEST_F(TensorFile, ReportsFilesOfTheWrongKind) {
  EXPECT_EQ(safetensors_error(""), "x: error: the file is empty");
  EXPECT_EQ(safetensors_error("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"),
            "x: error: a Git LFS pointer, not the actual file; run `git lfs pull`");
  EXPECT_EQ(safetensors_error("PK\x03\x04 archive/data.pkl"),
            "x: error: a zip archive, as torch.save writes, not a safetensors file");
  EXPECT_EQ(safetensors_error("<!DOCTYPE html>"), "x: error: not a safetensors file");
  EXPECT_EQ(npy_error("<!DOCTYPE html>"), "x: error: not a .npy file");
  EXPECT_EQ(input_error_of(folder_, [&] { open_npy(folder_.path() / "y"); }), "y: error: no such file");
  std::filesystem::create_directory(folder_.path() / "y");
  EXPECT_EQ(input_error_of(folder_, [&] { open_npy(folder_.path() / "y"); }),
            "y: error: a folder, not a file");
}

TEST_F(TensorFile, NpyAcceptsAnyRankAndVersion) {
  EXPECT_TRUE(same_bits(open_npy(folder_.write("x", npy_)).read(), counting({2, 3})));
  const Array scalar = counting({}, DType::int64, 5);
  EXPECT_TRUE(same_bits(open_npy(folder_.write("x", npy("'<i8'", "()", bytes_of(scalar)))).read(), scalar));
  // Version 2 has a length field of four bytes.
  npy_[6] = 2;
  npy_.insert(10, 2, '\0');
  EXPECT_TRUE(same_bits(open_npy(folder_.write("x", npy_)).read(), counting({2, 3})));
}

TEST_F(TensorFile, ReadsAShardOfAnEncodedTensor) {
  const Shard columns{1, 3, {{0, 1}, {2, 3}}};
  const std::string big_endian("\0\1\0\4\0\2\0\5\0\3\1\0", 12);
  EXPECT_THAT(numbers_in(open_npy(write_new(npy("'>i2'", "(2, 3)", big_endian, "True"))).read(columns)),
              ElementsAre(1, 3, 4, 256));
  const std::string float8 =
      raw_safetensors("{" + entry("a", "[2,3]", "[0,6]", "F8_E4M3") + "}", "\x38\x7F\xC0\x7E\x7F\x01");
  EXPECT_THAT(numbers_in(open_safetensors(write_new(float8)).at("a").read(columns)),
              ElementsAre(1, -2, 448, 0x1p-9));
}

TEST_F(TensorFile, NpyReportsUnsupportedArrays) {
  EXPECT_EQ(npy_error(npy("'|O'", "(0,)", "")), "x: error: holds pickled Python objects, not numbers");
  EXPECT_EQ(npy_error(npy("[('a', '<f4')]", "(0,)", "")), "x: error: holds a structured array, not numbers");
  EXPECT_EQ(npy_error(npy("'<U5'", "(0,)", "")), "x: error: has dtype '<U5', which is not supported");
  EXPECT_EQ(npy_error(npy("'<f4'", "(-1,)", "")), "x: error: has the impossible shape [-1]");
  EXPECT_EQ(npy_error(npy("'<f4'", "(99999999999999999999,)", "")),
            "x: error: the header has no valid `shape`");
  npy_[6] = 4;
  EXPECT_EQ(npy_error(npy_), "x: error: version 4 of the .npy format is not supported");
}

// Any other exception, or a read outside the file, ends the test.
TEST_F(TensorFile, AMutatedFileIsReadOrRejected) {
  constexpr int kRounds = 1500;
  std::mt19937 random(2024);
  const std::string whole = safetensors(tensors_);
  int rejected = 0;
  for (int round = 0; round < kRounds; ++round) {
    rejected += safetensors_error(mutated(whole, random)).empty() ? 0 : 1;
    rejected += npy_error(mutated(npy_, random)).empty() ? 0 : 1;
  }
  EXPECT_GT(rejected, kRounds);
  EXPECT_LT(rejected, 2 * kRounds);
}

}  // namespace
}  // namespace lockstep
