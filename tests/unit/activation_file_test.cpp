#include "store/activation_file.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "store/activation_format.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::StrEq;
using testing::ThrowsMessage;

class ActivationFile : public testing::Test {
 protected:
  ScratchFolder folder;
  std::filesystem::path file = folder.path() / "run.h5";
};

// Any bit pattern, so NaN payloads and subnormals are among the values.
Array random_bits(DType dtype, const Shape& shape, uint32_t seed = 0) {
  std::mt19937 random(seed);
  Array array(dtype, shape);
  for (std::byte& byte : array.bytes())
    byte = static_cast<std::byte>(random() % (dtype == DType::boolean ? 2 : 256));
  return array;
}

bool has_tap(const ActivationReader& reader, int64_t sample, const std::string& tap, const Array& expected) {
  const std::optional<Array> stored = reader.tap(sample, tap);
  return stored && same_bits(*stored, expected);
}

TEST_F(ActivationFile, KeepsEveryBitOfEveryDtypeInAnyShape) {
  std::map<std::string, Array> taps;
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) {
    const auto dtype = static_cast<DType>(i);
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{2, 0, 3}, Shape{1}, Shape{3, 64, 64}}) {
      taps[fmt::format("{} {}", name_of(dtype), to_string(shape))] = random_bits(dtype, shape);
    }
  }
  ActivationWriter writer(file, "id", "reference");
  for (const auto& [name, values] : taps) writer.add_tap(0, name, values);
  writer.commit({}, {});

  const ActivationReader reader(file);
  for (const auto& [name, values] : taps) EXPECT_TRUE(has_tap(reader, 0, name, values)) << name;
}

TEST_F(ActivationFile, KeepsAllHalfPrecisionPatterns) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Array all(dtype, {1 << 16});
    std::iota(all.as<uint16_t>().begin(), all.as<uint16_t>().end(), 0);
    ActivationWriter writer(file, "id", "reference");
    writer.add_tap(0, "all", all);
    writer.commit({"all"}, {});
    EXPECT_TRUE(has_tap(ActivationReader(file), 0, "all", all)) << name_of(dtype);
  }
}

TEST_F(ActivationFile, KeepsUnusualNamesDistinct) {
  const std::vector<std::string> names{"a/b", "a%2Fb", "a", "/",       "%",           "%25",  ".",
                                       "%2E", "..",    "",  "../../x", "output[0]#2", "é 層", "trailing "};
  ActivationWriter writer(file, "case é/seed=0", "variant");
  for (size_t i = 0; i < names.size(); ++i) writer.add_tap(0, names[i], random_bits(DType::int64, {2}, i));
  writer.commit(names, {});

  const ActivationReader reader(file);
  EXPECT_EQ(reader.combination(), "case é/seed=0");
  EXPECT_EQ(reader.tap_order(), names);
  EXPECT_EQ(reader.taps(0), names);
  for (size_t i = 0; i < names.size(); ++i) {
    EXPECT_TRUE(has_tap(reader, 0, names[i], random_bits(DType::int64, {2}, i))) << names[i];
  }
}

TEST(ActivationNames, AreEscapedOnlyWhereHdf5NeedsIt) {
  EXPECT_EQ(activation_format::escape("blocks.0.attn[1]#2"), "blocks.0.attn[1]#2");
  EXPECT_EQ(activation_format::escape("a/b%"), "a%2Fb%25");
  EXPECT_EQ(activation_format::escape("."), "%2E");
}

TEST_F(ActivationFile, ListsSamplesByNumberAndTapsInTapOrder) {
  const Array values = random_bits(DType::float32, {2});
  ActivationWriter writer(file, "id", "variant");
  for (const char* tap : {"a", "unlisted", "z"}) writer.add_tap(10, tap, values);
  writer.add_input(2, "x", values);
  writer.add_plain_inputs(2, Json{{"scale", 1}});
  writer.add_rank_piece(1, 10, "dropped", values);
  writer.commit({"z", "dropped", "a"}, {});

  const ActivationReader reader(file);
  EXPECT_THAT(reader.samples(), ElementsAre(2, 10));
  EXPECT_THAT(reader.taps(10), ElementsAre("z", "a", "unlisted"));
  EXPECT_THAT(reader.taps(2), IsEmpty());
  EXPECT_THAT(reader.figures(), IsEmpty());
  EXPECT_FALSE(reader.tap(10, "dropped"));
  EXPECT_FALSE(reader.tap(3, "a"));
  EXPECT_TRUE(same_bits(read_hdf5_dataset(file, "/samples/2/inputs/x"), values));
  EXPECT_TRUE(same_bits(read_hdf5_dataset(file, "ranks/1/samples/10/taps/dropped"), values));
}

TEST_F(ActivationFile, HoldsAttributesFarAbove64Kilobytes) {
  std::vector<std::string> order;
  order.reserve(20000);
  for (int i = 0; i < 20000; ++i) order.push_back(fmt::format("transformer_blocks.{}.attn.to_q", i));
  ActivationWriter writer(file, "id", "reference");
  writer.add_plain_inputs(0, Json{{"prompt", std::string(200000, 'x')}});
  writer.commit(order, {});
  EXPECT_EQ(ActivationReader(file).tap_order(), order);
}

TEST_F(ActivationFile, KeepsEveryFieldOfTheFigures) {
  const TapRow full{"blocks.0",
                    3,
                    TapState::diverged,
                    Shape{1, 2},
                    Shape{},
                    {{1, 2, 3, 4, 5},
                     {6, 7, 8, 9, 10},
                     11,
                     12,
                     13,
                     14,
                     15,
                     16,
                     17,
                     18,
                     19,
                     INFINITY,
                     NoiseMeasure::jitter,
                     20},
                    "ranks 0 and 1 disagree"};
  ActivationWriter(file, "id", "variant").commit({}, {full, {.tap = "x", .state = TapState::missing}});

  const std::vector<TapRow> rows = ActivationReader(file).figures();
  ASSERT_EQ(rows.size(), 2);
  const auto summary = [](double first) {
    return testing::FieldsAre(first, first + 1, first + 2, first + 3, first + 4);
  };
  EXPECT_THAT(rows[0], testing::FieldsAre(full.tap, 3, TapState::diverged, full.reference_shape,
                                          full.variant_shape, testing::_, full.note, full.inferred));
  EXPECT_THAT(rows[0].figures,
              testing::FieldsAre(summary(1), summary(6), 11, 12, 13, 14, 15, 16, 17, 18, 19, INFINITY,
                                 NoiseMeasure::jitter, 20, testing::IsNan(), testing::IsNan()));
  EXPECT_THAT(rows[1],
              testing::FieldsAre("x", 0, TapState::missing, std::nullopt, std::nullopt, testing::_, "", ""));
  EXPECT_TRUE(std::isnan(rows[1].figures.noise_ratio));
  EXPECT_EQ(rows[1].figures.worst_index, -1);
}

TEST_F(ActivationFile, AppearsOnlyWhenCommitted) {
  {
    ActivationWriter dropped(file, "id", "reference");
    dropped.add_tap(0, "x", random_bits(DType::float32, {4}));
    EXPECT_FALSE(std::filesystem::exists(file));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(ActivationFile, IsNotReplacedByAnUncommittedWriter) {
  ActivationWriter(file, "first", "reference").commit({}, {});
  {
    const ActivationWriter dropped(file, "second", "reference");
  }
  EXPECT_EQ(ActivationReader(file).combination(), "first");
}

TEST_F(ActivationFile, IsNeverCommittedAfterAFailedWrite) {
  ActivationWriter writer(file, "id", "reference");
  const Array large = Array::zeros(DType::float32, {1 << 20});
  writer.add_tap(0, "x", large);
  EXPECT_THROW(writer.add_tap(0, "x", large), std::runtime_error);
  EXPECT_THROW(writer.commit({"x"}, {}), std::runtime_error);
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST_F(ActivationFile, IsNeverCommittedAfterAFailedBufferedWrite) {
  ActivationWriter writer(file, "id", "reference");
  writer.add_tap(0, "x", Array());
  writer.add_tap(0, "x", Array());
  for (int attempt = 0; attempt < 2; ++attempt) EXPECT_THROW(writer.commit({"x"}, {}), std::runtime_error);
  EXPECT_FALSE(std::filesystem::exists(file));
}

TEST_F(ActivationFile, ReportsAFolderThatCannotBeCreated) {
  const std::filesystem::path inside = folder.write("plain", "") / "run.h5";
  EXPECT_THAT(
      [&] { ActivationWriter(inside, "id", "reference"); },
      ThrowsMessage<std::runtime_error>(StrEq("cannot write " + inside.string() + ": Not a directory")));
}

TEST(TapStateNames, RoundTrip) {
  for (int i = 0; i <= static_cast<int>(TapState::ignored); ++i) {
    EXPECT_EQ(parse_tap_state(name_of(static_cast<TapState>(i))), static_cast<TapState>(i));
  }
  EXPECT_EQ(name_of(TapState::inconclusive), "inconclusive");
  EXPECT_FALSE(parse_tap_state("fine"));
}

}  // namespace
}  // namespace lockstep
