#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "cases/matrix.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::filesystem::path good(const std::string& name) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / "tests/cases/good" / name;
}

InputSpec input_from(const std::string& spec) {
  const std::string dims = "dims: {image: 4, text: {size: 8, lengths: [2, 6]}}\n";
  return load_text(kModelLine + dims + "inputs:\n  x: " + spec).presets.at("default").inputs.at(0);
}

template <typename Source>
Source generator_from(const std::string& spec) {
  return std::get<Source>(std::get<TensorSpec>(input_from(spec).kind).generators.at(0).source);
}

std::vector<std::string> layouts_left_by(const std::string& pattern) {
  const Case loaded = load_text(small_case(
      "matrix:\n  layout: [{}, {ring: 2}, {ring: 4}, {ring: 2, tp: 2}, {tp: 2}]\n  exclude: [{layout: " +
      pattern + "}]"));
  std::vector<std::string> labels;
  for (const Cell& cell : cells_of(loaded.matrix)) labels.push_back(layout_label(cell.layout));
  return labels;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit / 256 : unit % 256);
    bytes += static_cast<char>(big_endian ? unit % 256 : unit / 256);
  }
  return bytes;
}

TEST(LoadCase, Defaults) {
  const Case loaded = load_text(small_case());
  EXPECT_EQ(loaded.name, "c");
  EXPECT_EQ(cells_of(loaded.matrix), std::vector<Cell>(1));
  EXPECT_EQ(loaded.samples, 1);
  EXPECT_FALSE(loaded.model.checkpoint);
  EXPECT_EQ(loaded.patches.at("none").check.rule, Rule::calibrated);
  EXPECT_EQ(loaded.taps.kind, TapSelection::Kind::all);
  EXPECT_EQ(loaded.timeout_seconds, 600);
}

TEST(LoadCase, TopLevelKeys) {
  const Case loaded = load_case(good("every-key.yaml"));
  EXPECT_EQ(loaded.name, "every key");
  EXPECT_THAT(loaded.tags, ElementsAre("smoke", "nightly"));
  EXPECT_EQ(loaded.samples, 3);
  EXPECT_EQ(loaded.reference.patch, "math_attention");
  EXPECT_EQ(loaded.reference.layout.value.tp, 2);
  EXPECT_TRUE(loaded.reference.on_cpu);
  EXPECT_EQ(loaded.expect.at(0).tap, "transformer_blocks.0.*");
  EXPECT_EQ(loaded.expect.at(0).reason, "planted");
  EXPECT_THAT(loaded.taps.globs, ElementsAre("transformer_blocks.*"));
  EXPECT_TRUE(loaded.numerics.tf32);
  EXPECT_FALSE(loaded.numerics.deterministic);
  EXPECT_EQ(loaded.numerics.attention, Numerics::Attention::math);
  EXPECT_EQ(loaded.numerics.threads, 2);
  EXPECT_EQ(loaded.timeout_seconds, 30.5);
}

TEST(LoadCase, APresetReplacesEntriesByName) {
  const Case loaded = load_case(good("every-key.yaml"));
  EXPECT_EQ(loaded.presets.at("default").config.at("num_layers").value, 2);
  EXPECT_EQ(loaded.presets.at("deep").config.at("num_layers").value, 3);
  const Preset& wide = loaded.presets.at("wide");
  EXPECT_EQ(wide.config.at("num_layers").value, 2);
  EXPECT_EQ(wide.config.at("num_attention_heads").value, 8);
  EXPECT_EQ(std::get<TensorSpec>(wide.inputs.at(0).kind).shape->at(1).size(), 24);
  EXPECT_EQ(std::get<PerSampleSpec>(wide.inputs.at(4).kind).values.at(0).dump(), "[[1,4,6]]");
}

TEST(LoadCase, ADimMayBeLeftToThePresets) {
  EXPECT_THAT(errors_in(std::string(kModelLine) +
                        "inputs: {x: {shape: [n]}}\npresets: {a: {dims: {n: 2}}}\nmatrix: {preset: a}"),
              IsEmpty());
}

TEST(LoadCase, APatchExpandsUseAndOverridesTheCasesCheck) {
  const Case loaded = load_case(good("every-key.yaml"));
  EXPECT_EQ(loaded.patches.at("none").check.factor, 5);
  EXPECT_FALSE(loaded.patches.contains("whole_text"));
  const Patch& both = loaded.patches.at("both");
  EXPECT_THAT(both.built_in, ElementsAre("fused_qkv"));
  EXPECT_EQ(both.dense.at(0).value, "txt_in");
  EXPECT_FALSE(both.unverifiable);
  EXPECT_EQ(both.check.rule, Rule::allclose);
  EXPECT_EQ(both.check.rtol, 0.01);
  EXPECT_EQ(both.check.atol, 0.001);
  EXPECT_EQ(both.check.factor, std::nullopt);
  EXPECT_EQ(both.check.min_compared, 0.75);
  EXPECT_THAT(both.check.ignore, ElementsAre("*.norm_q"));
}

TEST(LoadCase, Generators) {
  EXPECT_EQ(generator_from<generator::Normal>("{shape: [2]}").deviation, 1);
  EXPECT_EQ(generator_from<generator::Normal>("{shape: [2], normal: [3, 1e-2]}").deviation, 0.01);
  EXPECT_EQ(generator_from<generator::Uniform>("{shape: [], uniform: [-2, 5]}").low, -2);
  EXPECT_EQ(generator_from<generator::Fill>("{shape: [2], fill: -.inf}").value, -INFINITY);
  EXPECT_EQ(generator_from<generator::Integers>("{shape: [2], integers: [0, 256], dtype: uint8}").high, 256);
  EXPECT_THAT(generator_from<generator::Grid>("{shape: [batch, image, 3], grid: [1, 2, 2]}").extents,
              ElementsAre(1, 2, 2));
  EXPECT_EQ(
      Json(generator_from<generator::Values>("{shape: [2, 2], values: [[1, '2'], [0.5, true]]}").flat).dump(),
      "[1,2,0.5,true]");
  const auto mask = generator_from<generator::Mask>("{shape: [batch, 1, text + image], mask: [text, image]}");
  EXPECT_THAT(mask.dims.at(0).lengths, ElementsAre(2, 6));
  EXPECT_EQ(mask.dims.at(1).name, "image");
  const auto file = generator_from<generator::File>("{file: /data/x.h5, key: a/b}");
  EXPECT_EQ(file.path, "/data/x.h5");
  EXPECT_EQ(file.key, "a/b");
  EXPECT_EQ(std::get<TensorSpec>(input_from("{shape: [2], fill: true}").kind).dtype, DType::boolean);
}

TEST(LoadCase, PlainValuesKeepTheirTypes) {
  EXPECT_EQ(std::get<PlainSpec>(input_from("[1, '1', 1e-2, True, n, no, ~]").kind).value.dump(),
            R"([1,"1",0.01,true,"n","no",null])");
  EXPECT_EQ(std::get<PlainSpec>(input_from("{value: {shape: 1}}").kind).value.dump(), R"({"shape":1})");
  const auto list = std::get<ListSpec>(input_from("{list: [3, {shape: [batch]}]}").kind);
  EXPECT_EQ(list.items.at(1).name, "x[1]");
  EXPECT_TRUE(std::get<TensorSpec>(list.items.at(1).kind).shape->at(0).is_batch);
}

TEST(LoadCase, SelectorsMatchLayouts) {
  EXPECT_THAT(layouts_left_by("{}"), ElementsAre("ring=2", "ring=4", "ring=2,tp=2", "tp=2"));
  EXPECT_THAT(layouts_left_by("{ring: 2, tp: 1}"), ElementsAre("", "ring=4", "ring=2,tp=2", "tp=2"));
  EXPECT_THAT(layouts_left_by("{ring: '*'}"), ElementsAre("", "tp=2"));
  EXPECT_THAT(layouts_left_by("{ring: '*', tp: 1}"), ElementsAre("", "ring=2,tp=2", "tp=2"));
  EXPECT_THAT(layouts_left_by("[{ring: '*', tp: 2}, {}]"), ElementsAre("ring=2", "ring=4", "tp=2"));
}

TEST(AsTyped, SpellingsOfValues) {
  const Case loaded = load_case(good("as-typed.yml"));
  EXPECT_EQ(loaded.name, "größe 模型");
  EXPECT_THAT(loaded.matrix.seeds, ElementsAre(42));
  EXPECT_THAT(loaded.matrix.dtypes, ElementsAre(DType::float32, DType::bfloat16, DType::float16));
  EXPECT_THAT(loaded.matrix.batches, ElementsAre(2));
  EXPECT_EQ(loaded.patches.at("none").check.rtol, 0.01);
  EXPECT_FALSE(loaded.patches.at("none").check.repeatable);
  const auto merged = std::get<TensorSpec>(loaded.presets.at("default").inputs.at(1).kind);
  EXPECT_EQ(merged.shape->at(2).size(), 3584);
  EXPECT_EQ(std::get<generator::Normal>(merged.generators.at(0).source).deviation, 0.1);
  EXPECT_EQ(load_case(good("tabs.json")).name, "größe");
  EXPECT_EQ(
      load_text(small_case(), {"model.config.layers='2'"}).presets.at("default").config.at("layers").value,
      2);
}

TEST(AsTyped, AFoldedReasonIsOneLine) {
  EXPECT_EQ(
      load_text(small_case("expect:\n- match: {}\n  reason: >\n    known\n    bug\n")).expect.at(0).reason,
      "known bug");
}

TEST(AsTyped, EncodingsAndLineEnds) {
  const std::string clean = load_text("name: é😀\nmodel: {family: f}\ninputs: {x: 1}\n").resolved;
  const std::u16string wide = u"name: é😀\r\nmodel: {family: f}\r\ninputs: {x: 1}\r\n";
  for (const std::string& text :
       {utf16(u"\uFEFF" + wide, false), utf16(u"\uFEFF" + wide, true), utf16(wide, false), utf16(wide, true),
        std::string("\xEF\xBB\xBFname: é😀\rmodel: {family: f}\r\t\rinputs: {x: 1}"),
        std::string("%YAML 1.2\n---\nname: é😀\nmodel: {family: f}\ninputs: {x: 1}\n---\n")}) {
    EXPECT_EQ(load_text(text).resolved, clean);
  }
}

TEST(AsTyped, OwnKeysWinOverMergesAndEarlierMergesOverLater) {
  EXPECT_EQ(
      std::get<PlainSpec>(input_from("{value: {<<: [{a: 1, b: 1}, {b: 2, c: 2}], a: 0}}").kind).value.dump(),
      R"({"a":0,"b":1,"c":2})");
}

TEST(Overrides, NarrowingKeepsTheSamplesAndDropsUnmatchedSelectors) {
  const std::string text = small_case(
      "matrix: {seed: [0, 1, 2], batch: [1, 4], exclude: [{seed: 1}]}\nexpect: [{match: {batch: 4}}]");
  const Case narrowed = load_text(text, {"matrix.seed=2", "matrix.batch=[1]"});
  EXPECT_EQ(narrowed.samples, 4);
  EXPECT_THAT(narrowed.expect, IsEmpty());
  EXPECT_EQ(cells_of(narrowed.matrix), std::vector<Cell>{{.seed = 2}});
  EXPECT_EQ(load_text(narrowed.resolved).samples, 4);
  EXPECT_THAT(load_text(text, {"matrix.exclude=[{batch: 4}]"}).expect, IsEmpty());
  EXPECT_EQ(load_text(text, {"matrix.batch=8"}).samples, 8);
}

TEST(Overrides, ReachNamesWithDotsAndMakeSections) {
  const Case loaded = load_text(std::string(kModelLine) + "inputs: {a.b: {shape: [2]}}",
                                {"inputs.a.b.shape=[3]", "check.rule=bitwise", "timeout=1", "timeout=2"});
  EXPECT_EQ(std::get<TensorSpec>(loaded.presets.at("default").inputs.at(0).kind).shape->at(0).size(), 3);
  EXPECT_EQ(loaded.patches.at("none").check.rule, Rule::bitwise);
  EXPECT_EQ(loaded.timeout_seconds, 2);
}

TEST(Resolved, NeedsNeitherTheFolderNorTheEnvironment) {
  const ScratchFolder folder;
  setenv("LOCKSTEP_TEST_MODELS", "my \"${odd}\" models", 1);
  const Case loaded = load_case(folder.write("sub/first.yaml",
                                             "model: {family: f, weights: '../${LOCKSTEP_TEST_MODELS}/'}\n"
                                             "inputs: {x: {file: '${LOCKSTEP_TEST_UNSET:-data}/x.npy'}}"));
  unsetenv("LOCKSTEP_TEST_MODELS");
  const std::filesystem::path root = std::filesystem::canonical(folder.path());
  for (const Case& one : {loaded, load_text(loaded.resolved)}) {
    EXPECT_EQ(one.name, "first");
    EXPECT_EQ(one.model.checkpoint->value, root / "my \"${odd}\" models");
    const auto tensor = std::get<TensorSpec>(one.presets.at("default").inputs.at(0).kind);
    EXPECT_EQ(std::get<generator::File>(tensor.generators.at(0).source).path, root / "sub/data/x.npy");
  }
}

TEST(LoadCases, WalksFoldersInOrderAndRejectsDuplicateNames) {
  const ScratchFolder folder;
  const auto first = folder.write("a.yml", small_case());
  folder.write("sub/b.yaml", small_case());
  folder.write("._a.yaml", "not a case");
  folder.write("notes/readme.txt", "not a case");
  const std::vector<Case> cases = load_cases({folder.path(), first});
  EXPECT_THAT(cases, ElementsAre(testing::Field(&Case::name, "a"), testing::Field(&Case::name, "b")));

  folder.write("sub/a.yaml", small_case());
  EXPECT_THAT(errors_of([&] { load_cases({folder.path(), folder.path() / "notes"}); }),
              ElementsAre("0:0: the folder has no .yaml or .yml file",
                          "0:0: the case in " + first.string() +
                              " is also named 'a'; give one of them another 'name'"));
}

}  // namespace
}  // namespace lockstep
