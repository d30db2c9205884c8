#include "inputs/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "inputs/case_files.h"
#include "inputs/checkpoint_files.h"
#include "inputs/weights.h"
#include "tensor_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace tensor_files;
using testing::ElementsAre;
using testing::StartsWith;

class CheckpointFolder : public testing::Test {
 protected:
  ModelSpec model(const std::string& path = "m") const {
    return {.checkpoint = Located<fs::path>{folder_.path() / path, {"case.yaml", 4}}};
  }
  void shard(const std::string& file, const std::string& tensor, DType dtype = DType::float32) const {
    folder_.write(file, safetensors({{tensor, counting({2, 3}, dtype)}}));
  }
  void index(const std::string& file, const std::map<std::string, std::string>& weight_map) const {
    folder_.write(file, Json{{"metadata", {{"total_size", 48}}}, {"weight_map", weight_map}}.dump(2));
  }
  // "tensor in file" for each tensor.
  std::vector<std::string> contents(const std::string& path = "m") const {
    std::vector<std::string> lines;
    for (const auto& [name, tensor] : open_checkpoint(*model(path).checkpoint).tensors) {
      lines.push_back(name + " in " + tensor.file().lexically_relative(folder_.path()).string());
    }
    return lines;
  }
  std::string open_error() const {
    return input_error_of(folder_, [&] { contents(); });
  }
  std::string config_error(const std::string& text) const {
    folder_.write("m/config.json", text);
    return input_error_of(folder_, [&] { effective_config(model(), {}); });
  }

  ScratchFolder folder_;
};

TEST_F(CheckpointFolder, ReadsShardsOfMixedDTypesRounded) {
  shard("m/one.safetensors", "a", DType::bfloat16);
  folder_.write("m/two.safetensors", safetensors({{"b", counting({2}, DType::float32, 257)}}));
  const auto weights = open_weights(model(), 0);
  const Array part = weights->read("a", {2, 3}, DType::float32, Shard{1, 3, {{0, 1}, {2, 3}}});
  EXPECT_EQ(part.dtype(), DType::float32);
  EXPECT_THAT(numbers_in(part), ElementsAre(0, 2, 3, 5));
  EXPECT_THAT(numbers_in(weights->read("b", {2}, DType::bfloat16, std::nullopt)), ElementsAre(256, 258));
  EXPECT_EQ(input_error_of(folder_, [&] { weights->read("c", {2}, DType::float32, std::nullopt); }),
            "m: error: has no tensor 'c'");
  EXPECT_EQ(input_error_of(folder_, [&] { weights->read("b", {3}, DType::float32, std::nullopt); }),
            "m/two.safetensors: error: tensor 'b' is float32 [2], and the model needs floating [3]");
  EXPECT_THAT(contents("m/two.safetensors"), ElementsAre("b in m/two.safetensors"));
}

TEST_F(CheckpointFolder, TheIndexSelectsTheShards) {
  shard("m/model-00001-of-00002.safetensors", "a");
  shard("m/model-00002-of-00002.safetensors", "b");
  shard("m/lora.safetensors", "a");
  index("m/model.safetensors.index.json",
        {{"a", "model-00001-of-00002.safetensors"}, {"b", "model-00002-of-00002.safetensors"}});
  folder_.write("m/config.json", "{}");
  EXPECT_THAT(contents(), ElementsAre("a in m/model-00001-of-00002.safetensors",
                                      "b in m/model-00002-of-00002.safetensors"));

  Case test_case{.model = model()};
  const Generator file{generator::File{folder_.path() / "x.npy"}};
  const InputSpec item{"list[0]", TensorSpec{.generators = {file, file}}};
  test_case.presets["default"].inputs = {{"list", ListSpec{{item}}}};
  const fs::path root = folder_.path() / "m";
  EXPECT_THAT(files_read_by(test_case),
              ElementsAre(root / "config.json", root / "model-00001-of-00002.safetensors",
                          root / "model-00002-of-00002.safetensors", root / "model.safetensors.index.json",
                          folder_.path() / "x.npy"));
}

TEST_F(CheckpointFolder, PlainWeightsWinOverVariantsInEitherSpelling) {
  shard("m/model.fp16-00001-of-00001.safetensors", "a");
  index("m/model.safetensors.index.fp16.json", {{"a", "model.fp16-00001-of-00001.safetensors"}});
  index("m/model.safetensors.index.json", {{"a", "never-downloaded.safetensors"}});
  EXPECT_THAT(contents(), ElementsAre("a in m/model.fp16-00001-of-00001.safetensors"));
  fs::remove(folder_.path() / "m/model.safetensors.index.json");

  shard("m/model-00001-of-00001.bf16.safetensors", "a");
  EXPECT_EQ(open_error(),
            "case.yaml:4: error: m holds several variants (bf16, fp16) and no plain weights; name one file, "
            "or keep one variant in the folder");
  shard("m/model.safetensors", "a");
  folder_.write("m/._model.safetensors", "what macOS leaves in an archive");
  EXPECT_THAT(contents(), ElementsAre("a in m/model.safetensors"));
}

TEST_F(CheckpointFolder, FindsTheTransformerOfAPipelineOfSymlinks) {
  shard("blobs/12ab", "a");
  shard("m/ae.safetensors", "decoder");
  folder_.write("m/model_index.json", "{}");
  folder_.write("m/transformer/config.json", R"({"num_layers": 2})");
  fs::create_symlink("../../blobs/12ab", folder_.path() / "m/transformer/model.safetensors");
  EXPECT_THAT(contents(), ElementsAre("a in m/transformer/model.safetensors"));
  EXPECT_EQ(effective_config(model(), {}).at("num_layers").value, 2);
  fs::remove(folder_.path() / "blobs/12ab");
  EXPECT_EQ(open_error(),
            "m/transformer/model.safetensors: error: a link to ../../blobs/12ab, which does not exist");
}

TEST_F(CheckpointFolder, ReportsMissingFiles) {
  EXPECT_EQ(open_error(), "case.yaml:4: error: there is no checkpoint at m");
  folder_.write("m/README.md", "text");
  EXPECT_EQ(open_error(), "case.yaml:4: error: m holds no safetensors or PyTorch file");
  folder_.write("m/model.bin", "text");
  EXPECT_EQ(open_error(), "m/model.bin: error: neither a safetensors nor a PyTorch file");
  shard("m/x-00002-of-00003.safetensors", "b");
  EXPECT_EQ(
      open_error(),
      "m: error: 2 of 3 shards are missing: x-00001-of-00003.safetensors, x-00003-of-00003.safetensors");
  index("m/x.safetensors.index.json", {{"a", "first.safetensors"}, {"b", "x-00002-of-00003.safetensors"}});
  EXPECT_EQ(open_error(), "m/x.safetensors.index.json: error: 1 of 2 shards is missing: first.safetensors");
  shard("m/first.safetensors", "c");
  EXPECT_EQ(open_error(),
            "m/first.safetensors: error: has no tensor 'a', although the index maps it to this file");
}

TEST_F(CheckpointFolder, ChoosesAmongPyTorchFilesByName) {
  const auto shards_after = [&](const std::vector<std::string>& added) {
    for (const std::string& name : added) folder_.write("m/" + name, "x");
    std::vector<std::string> names;
    for (const fs::path& file : find_checkpoint(*model().checkpoint).shards) names.push_back(file.filename());
    return names;
  };
  EXPECT_THAT(shards_after({"last.ckpt"}), ElementsAre("last.ckpt"));
  EXPECT_EQ(input_error_of(folder_, [&] { shards_after({"optimizer.pt", "training_args.bin"}); }),
            "case.yaml:4: error: m holds several PyTorch files (last.ckpt, optimizer.pt, training_args.bin); "
            "name one of them");
  index("m/model.safetensors.index.json", {{"a", "never-downloaded.safetensors"}});
  EXPECT_THAT(shards_after({"pytorch_model.fp16.bin"}), ElementsAre("pytorch_model.fp16.bin"));
  EXPECT_THAT(shards_after({"pytorch_model.bin", "pytorch_model_fsdp.bin"}),
              ElementsAre("pytorch_model.bin"));
  EXPECT_THAT(shards_after({"model.fp16.safetensors"}), ElementsAre("model.fp16.safetensors"));
}

TEST_F(CheckpointFolder, ReportsADuplicateTensor) {
  shard("m/one.safetensors", "a");
  shard("m/two.safetensors", "a");
  EXPECT_EQ(open_error(), "m/two.safetensors: error: tensor 'a' is also in one.safetensors");
}

TEST_F(CheckpointFolder, ReportsAnInvalidIndex) {
  shard("outside.safetensors", "a");
  index("m/x.safetensors.index.json", {{"a", "../outside.safetensors"}});
  EXPECT_EQ(open_error(),
            "m/x.safetensors.index.json:6: error: tensor 'a' must map to the name of a file in this folder");
  folder_.write("m/x.safetensors.index.json", "{\n\"weight_map\": []}");
  EXPECT_EQ(open_error(), "m/x.safetensors.index.json:2: error: not a JSON object");
  folder_.write("m/x.safetensors.index.json", "{}");
  EXPECT_EQ(open_error(), "m/x.safetensors.index.json: error: the index has no `weight_map`");
  folder_.write("m/y.safetensors.index.json", "{}");
  EXPECT_EQ(
      open_error(),
      "case.yaml:4: error: m holds more than one index: x.safetensors.index.json, y.safetensors.index.json");
}

TEST_F(CheckpointFolder, TheCaseOverridesConfigJsonAndEachKeyKeepsItsLine) {
  folder_.write("m/config.json",
                "\xEF\xBB\xBF{\r\n  \"_class_name\": \"A\\\"}\",\r\n  \"rope\": {\"heads\": [1, {}]},\r\n"
                "  \"heads\": 4,\r\n  \"layers\": 60\r\n}\r\n");
  Preset preset;
  preset.config["layers"] = {2, {"case.yaml", 7}};
  const Config config = effective_config(model(), preset);
  ASSERT_EQ(config.size(), 3U);
  EXPECT_EQ(config.at("rope").value.dump(), R"({"heads":[1,{}]})");
  EXPECT_EQ(config.at("layers").value, 2);
  EXPECT_EQ(config.at("layers").where.file, "case.yaml");
  EXPECT_EQ(to_string(Diagnostic{config.at("heads").where, "here"}),
            folder_.path().string() + "/m/config.json:4:3: error: here\n    \"heads\": 4,\n    ^");
}

TEST_F(CheckpointFolder, ReportsAnInvalidConfigJson) {
  EXPECT_EQ(config_error("{\n\"a\": 1,\n}"),
            "m/config.json:3: error: not valid JSON: unexpected '}'; expected string literal");
  EXPECT_EQ(config_error("{\n\"a\": 1,\n\"a\": 2}"), "m/config.json:3: error: 'a' is given twice");
  EXPECT_EQ(config_error("{\"a\": 1e999}"), "m/config.json:1: error: not valid JSON: a number is too large");
  EXPECT_EQ(config_error("[]"), "m/config.json:1: error: not a JSON object");
  const std::string whole = "{\n  \"a\": [1, {\"b\": \"\\\"\"}],\n  \"c\": null\n}";
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(config_error(whole.substr(0, size)), StartsWith("m/config.json:")) << size;
  }
}

}  // namespace
}  // namespace lockstep
