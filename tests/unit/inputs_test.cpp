#include "inputs/inputs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "cases/load.h"
#include "store/activation_file.h"
#include "tensor_files.h"

namespace lockstep {
namespace {

using namespace tensor_files;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Lt;

constexpr Precision kBFloat16{DType::bfloat16};

class Inputs : public testing::Test {
 protected:
  // A batch of the one input `x`, which is on line 3.
  Input input(const std::string& spec, Range samples = {0, 1}, Precision precision = {},
              std::optional<Range> trim_to = std::nullopt, int64_t seed = 0) const {
    const auto file = folder_.write(
        "case.yaml",
        "model: {family: any}\n"
        "dims: {image: 2, text: {size: 4, lengths: [1, 3, 2]}, audio: {size: 2, lengths: [1]}}\n"
        "inputs: {x: " +
            spec + "}\n");
    return make_batch(load_case(file).presets.at("default"), seed, precision, samples, trim_to).inputs.at(0);
  }
  InputTensor tensor(const std::string& spec, Range samples = {0, 1}, Precision precision = {},
                     std::optional<Range> trim_to = std::nullopt) const {
    return std::get<InputTensor>(input(spec, samples, precision, trim_to).value);
  }
  std::vector<double> values(const std::string& spec, Range samples = {0, 1},
                             Precision precision = {}) const {
    return numbers_in(tensor(spec, samples, precision).values);
  }
  std::string error_of(const std::string& spec) const {
    return input_error_of(folder_, [&] { input(spec); });
  }

  ScratchFolder folder_;
};

TEST_F(Inputs, EachGeneratorHasItsDTypeAndAnOracleWidensIt) {
  folder_.write("x.npy", npy("'<f2'", "(2,)", bytes_of(counting({2}, DType::float16))));
  const std::vector<std::tuple<std::string, DType, DType>> expected{
      {"normal: [0, 1]", DType::bfloat16, DType::float32},
      {"uniform: [0, 1]", DType::bfloat16, DType::float32},
      {"fill: 0.1", DType::bfloat16, DType::float32},
      {"values: [1, 0.1]", DType::bfloat16, DType::float32},
      {"values: [1, 2]", DType::int64, DType::int64},
      {"values: [true, false]", DType::boolean, DType::boolean},
      {"integers: [0, 9]", DType::int64, DType::int64},
      {"grid: [2]", DType::int64, DType::int64},
      {"mask: audio", DType::boolean, DType::boolean},
      {"mask: audio, dtype: float16", DType::float16, DType::float32},
      {"fill: 0.1, dtype: float64", DType::float64, DType::float64},
      {"file: x.npy", DType::float16, DType::float32},
      {"file: x.npy, dtype: int32", DType::int32, DType::int32}};
  for (const auto& [source, dtype, wide] : expected) {
    const std::string spec = "{shape: [2], " + source + "}";
    const Array reference = tensor(spec, {0, 1}, kBFloat16).values;
    EXPECT_EQ(reference.dtype(), dtype) << spec;
    EXPECT_TRUE(same_bits(tensor(spec, {0, 1}, {DType::bfloat16, true}).values, reference.cast(wide)))
        << spec;
  }
  EXPECT_EQ(tensor("{file: x.npy}", {0, 1}, {DType::float32, true}).values.dtype(), DType::float64);
}

TEST_F(Inputs, AFloatingFileTakesTheCombinationsDTypeForAPythonModel) {
  const std::vector<float> numbers{0.1F, std::numeric_limits<float>::lowest(), -INFINITY};
  const Array file(DType::float32, {3});
  std::ranges::copy(numbers, file.as<float>().begin());
  folder_.write("x.npy", npy("'<f4'", "(3,)", bytes_of(file)));
  folder_.write("ids.npy", npy("'<i8'", "(3,)", bytes_of(counting({3}, DType::int64))));
  const auto given = [&](const std::string& models, const std::string& spec, Precision precision) {
    const Case loaded = load_case(folder_.write("case.yaml", models + "\ninputs: {x: " + spec + "}\n"));
    Input x = make_batch(loaded.presets.at("default"), 0, precision, {0, 1}).inputs.at(0);
    const auto* list = std::get_if<InputList>(&x.value);
    return std::get<InputTensor>(list != nullptr ? list->at(0).value : x.value).values;
  };
  const std::string python = "model: {python: 'nets:Net'}";
  const std::string family = "model: {family: any}";
  EXPECT_EQ(given(python, "{file: x.npy}", kBFloat16).dtype(), DType::bfloat16);
  EXPECT_EQ(given(python, "{list: [{file: x.npy}]}", kBFloat16).dtype(), DType::bfloat16);
  EXPECT_EQ(given(family + "\nreference: {" + python + "}", "{file: x.npy}", kBFloat16).dtype(),
            DType::bfloat16);
  EXPECT_TRUE(same_bits(given(python, "{file: x.npy, dtype: float32}", kBFloat16), file));
  EXPECT_TRUE(same_bits(given(family, "{file: x.npy}", kBFloat16), file));
  EXPECT_EQ(given(python, "{file: ids.npy}", kBFloat16).dtype(), DType::int64);
  // The oracle gets the rounded values, and a finite mask stays finite.
  EXPECT_THAT(numbers_in(given(python, "{file: x.npy}", {DType::float16, true})),
              ElementsAre(0.0999755859375, -65504, -INFINITY));
  EXPECT_THAT(numbers_in(given(python, "{file: x.npy}", kBFloat16)),
              ElementsAre(0.10009765625, -0x1.fep127, -INFINITY));
}

TEST_F(Inputs, LiteralValuesAreExact) {
  EXPECT_THAT(values("{shape: [batch, 4, 3], grid: [2, 1, 2]}", {1, 2}),
              ElementsAre(0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1));
  EXPECT_THAT(values("{shape: [2, batch], values: [5, 6]}", {0, 2}), ElementsAre(5, 5, 6, 6));
  EXPECT_THAT(values("{shape: [], fill: 0.1, dtype: float64}"), ElementsAre(0.1));
  EXPECT_EQ(tensor("{shape: [1], values: [9007199254740993]}").values.as<int64_t>()[0], 9007199254740993);
  EXPECT_THAT(values("{shape: [batch], per_sample: [{fill: 1}, {values: [2.5]}]}", {1, 4}),
              ElementsAre(2.5, 1, 2.5));
  EXPECT_THAT(values("{shape: [batch, 2, text+image], mask: [text, image]}", {2, 4}),
              ElementsAre(1, 1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1));
}

TEST_F(Inputs, ASampleIsTheSameInAnyBatchOnAnyAxis) {
  for (const auto& [shape, axis] :
       {std::pair{"[batch, 3, 5]", 0}, {"[3, batch, 5]", 1}, {"[3, 5, batch]", 2}}) {
    const InputTensor batch = tensor(fmt::format("{{shape: {}}}", shape), {1, 4});
    EXPECT_EQ(batch.placement, Placement{axis});
    EXPECT_EQ(numbers_in(batch.values.take(axis, {{1, 2}})), values("{shape: [batch, 3, 5]}", {2, 3}));
    EXPECT_NE(numbers_in(batch.values.take(axis, {{0, 1}})), numbers_in(batch.values.take(axis, {{1, 2}})));
  }
}

TEST_F(Inputs, ASharedTensorDependsOnTheSeedAlone) {
  const InputTensor shared = tensor("{shape: [8]}", {3, 5});
  EXPECT_EQ(shared.placement, Placement{});
  EXPECT_EQ(numbers_in(shared.values), values("{shape: [8]}"));
  EXPECT_TRUE(
      same_bits(shared.values.cast(DType::bfloat16), tensor("{shape: [8]}", {0, 1}, kBFloat16).values));
  EXPECT_FALSE(
      same_bits(shared.values, std::get<InputTensor>(input("{shape: [8]}", {3, 5}, {}, {}, 1).value).values));
}

TEST_F(Inputs, RoundingNeverLeavesTheRange) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    EXPECT_THAT(values("{shape: [20000], uniform: [0, 1]}", {0, 1}, {dtype}),
                AllOf(Each(AllOf(Ge(0), Lt(1))), Contains(1 - (epsilon_of(dtype) / 2))));
    EXPECT_THAT(values("{shape: [2000], uniform: [-1.03, -1.001]}", {0, 1}, {dtype}),
                Each(AllOf(Ge(-1.03), Lt(-1.001))));
    EXPECT_THAT(values("{shape: [200], uniform: [-1e-7, 0]}", {0, 1}, {dtype}),
                Each(AllOf(Ge(-1e-7), Lt(0))));
  }
  EXPECT_THAT(values("{shape: [200], uniform: [1000, 1000.0002]}"), Each(AllOf(Ge(1000), Lt(1000.0002))));
  EXPECT_THAT(values("{shape: [200], integers: [990, 1000], dtype: bfloat16}"),
              Each(AllOf(Ge(990), Lt(1000))));
}

TEST_F(Inputs, TrimsEveryPaddedTermAfterGeneratingTheValues) {
  const std::string spec = "{shape: [text, batch, 3, audio+image+text]}";
  const InputTensor kept = tensor(spec, {2, 4});
  EXPECT_EQ(kept.placement,
            (Placement{1, {}, {{0, {{4, 0, {2, 1}}}}, {3, {{2, 0, {1, 1}}, {2}, {4, 0, {2, 1}}}}}}));
  const InputTensor cut = tensor(spec, {2, 4}, {}, Range{2, 4});
  EXPECT_EQ(cut.placement,
            (Placement{1, {}, {{0, {{2, 2, {2, 1}}}}, {3, {{1, 1, {1, 1}}, {2}, {2, 2, {2, 1}}}}}}));
  EXPECT_TRUE(same_bits(cut.values, kept.values.take(0, {{0, 2}}).take(3, {{0, 1}, {2, 6}})));
}

TEST_F(Inputs, TrimUsesTheSamplesOfAllRanksAndAppliesToSharedTensors) {
  const InputTensor ids = tensor("{shape: [text], grid: [4]}", {0, 1}, {}, Range{0, 2});
  EXPECT_THAT(numbers_in(ids.values), ElementsAre(0, 1, 2));
  EXPECT_EQ(ids.placement, (Placement{std::nullopt, {}, {{0, {{3, 1, {1}}}}}}));
}

TEST_F(Inputs, PlainValuesAndListsPassThrough) {
  EXPECT_EQ(std::get<Json>(input("{value: {a: [1]}}").value).dump(), R"({"a":[1]})");
  EXPECT_EQ(std::get<Json>(input("{per_sample: [[1], b]}", {1, 4}).value).dump(), R"(["b",[1],"b"])");
  const auto list = std::get<InputList>(input("{list: [{shape: [batch, 4]}, {shape: [batch, 4]}, 7]}").value);
  ASSERT_EQ(list.size(), 3U);
  EXPECT_EQ(list[1].name, "x[1]");
  EXPECT_FALSE(
      same_bits(std::get<InputTensor>(list[0].value).values, std::get<InputTensor>(list[1].value).values));
  EXPECT_EQ(std::get<Json>(list[2].value), 7);
}

TEST_F(Inputs, EachSampleReadsItsOwnRowOfAFile) {
  const Array rows = counting({2, 3});
  folder_.write("x.npy", npy("'<f4'", "(2, 3)", bytes_of(rows)));
  folder_.write("x.safetensors", safetensors({{"other", counting({1})}, {"rows", rows}}));
  ActivationWriter writer(folder_.path() / "x.h5", "id", "reference");
  writer.add_input(0, "rows", rows);
  writer.commit({}, {});
  for (const std::string file :
       {"file: x.npy", "file: x.safetensors, key: rows", "file: x.h5, key: /samples/0/inputs/rows"}) {
    EXPECT_TRUE(same_bits(tensor("{" + file + "}", {1, 3}).values, rows));
    EXPECT_THAT(values("{shape: [batch, 3], " + file + "}", {1, 3}), ElementsAre(3, 4, 5, 0, 1, 2));
    EXPECT_THAT(values("{shape: [2, batch], " + file + "}", {2, 4}), ElementsAre(2, 0, 5, 3));
    EXPECT_TRUE(
        same_bits(tensor("{shape: [batch, 2, 3], " + file + "}", {5, 6}).values, rows.reshaped({1, 2, 3})));
  }
  EXPECT_EQ(error_of("{file: x.h5, key: nothing}"),
            "case.yaml:3: error: cannot read 'nothing' in x.h5: there is no such dataset");
  EXPECT_EQ(error_of("{file: x.h5}"),
            "case.yaml:3: error: x.h5: an HDF5 file needs a `key`, the path of a dataset");
}

TEST_F(Inputs, ReportsAnInvalidFileAtItsLine) {
  folder_.write("x.safetensors", safetensors({{"latents", counting({2, 3})}, {"none", counting({0, 3})}}));
  folder_.write("x.npy", npy("'<c8'", "()", "12345678"));
  folder_.write("x.pt", "PK");
  const std::string at = "case.yaml:3: error: ";
  EXPECT_EQ(error_of("{file: y.npy}"), at + "y.npy: no such file");
  EXPECT_EQ(error_of("{file: x.pt}"), at + "x.pt: not a safetensors, PyTorch, .npy, .npz or HDF5 file");
  EXPECT_EQ(error_of("{file: x.npy, key: a}"),
            at + "x.npy: a .npy file holds one array, so it takes no `key`");
  EXPECT_EQ(error_of("{file: x.npy, dtype: float32}"),
            at + "x.npy: holds complex64, which does not convert to the dtype of input 'x'");
  EXPECT_EQ(error_of("{file: x.safetensors}"),
            at + "x.safetensors: holds several tensors (latents, none); choose one with `key`");
  EXPECT_EQ(error_of("{file: x.safetensors, key: latent}"),
            at + "x.safetensors: has no tensor 'latent'; did you mean 'latents'?");
  EXPECT_EQ(error_of("{file: x.safetensors, key: latents, shape: [batch, text]}"),
            at + "x.safetensors: holds a tensor of shape [2, 3], and input 'x' is [batch, 4]");
  EXPECT_EQ(error_of("{file: x.safetensors, key: none, shape: [batch, 3]}"),
            at + "x.safetensors: holds a tensor of shape [0, 3], and input 'x' is [batch, 3]");
}

}  // namespace
}  // namespace lockstep
