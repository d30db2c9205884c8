#include "plan/check_case.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cases/load.h"
#include "tensor_files.h"

namespace lockstep {
namespace {

using namespace tensor_files;
using testing::StartsWith;

// What a test appends starts on line 13.
constexpr const char* kCase = R"(model:
  family: qwen_image
  weights: random
  config: {num_layers: 1, num_attention_heads: 4, attention_head_dim: 6, axes_dims_rope: [2, 2, 2],
           in_channels: 2, joint_attention_dim: 3}
samples: 2
inputs:
  hidden_states: {shape: [batch, 4, 2]}
  encoder_hidden_states: {shape: [batch, 5, 3]}
  timestep: {shape: [batch]}
  img_shapes: {per_sample: [[[1, 2, 2]]]}
  return_dict: false
)";

class CheckCase : public testing::Test {
 protected:
  void edit(const std::string& from, const std::string& to) {
    text_.replace(text_.find(from), from.size(), to);
  }
  Case load(const std::string& more = "") const { return load_case(folder_.write("c.yaml", text_ + more)); }
  std::string errors(const std::string& more = "") const {
    return input_error_of(folder_, [&] { check_case(load(more)); });
  }
  std::string errors_with(const std::string& from, const std::string& to) {
    const std::string before = text_;
    edit(from, to);
    std::string found = errors();
    text_ = before;
    return found;
  }
  std::map<std::string, Array> matching_weights() const {
    const Case test_case = load();
    std::map<std::string, Array> tensors;
    for (const auto& [name, weight] : blueprint_of(test_case, test_case.presets.at("default")).weights) {
      tensors[name] = Array::zeros(DType::bfloat16, weight.shape);
    }
    return tensors;
  }

  ScratchFolder folder_;
  std::string text_ = kCase;
};

TEST_F(CheckCase, NamesAnUnknownFamily) {
  EXPECT_EQ(errors(), "");
  EXPECT_EQ(errors_with("qwen_image", "qwen-image"),
            "c.yaml:2: error: unknown family 'qwen-image'; did you mean 'qwen_image'?");
}

TEST_F(CheckCase, AMisspelledOrMissingInputGivesOneError) {
  EXPECT_EQ(errors_with("  hidden_states", "  hidden_state"),
            "c.yaml:8: error: unknown input 'hidden_state'; did you mean 'hidden_states'?");
  EXPECT_EQ(errors_with("  hidden_states", "#"),
            "c.yaml:7: error: the model needs the input 'hidden_states', which is missing");
  EXPECT_EQ(errors_with("  img_shapes", "#"),
            "c.yaml:7: error: the model needs the input 'img_shapes', which is missing");
  EXPECT_EQ(errors("  encoder_hidden_states_masks: {shape: [batch, 5]}"),
            "c.yaml:13: error: unknown input 'encoder_hidden_states_masks'; did you mean "
            "'encoder_hidden_states_mask'?");
}

TEST_F(CheckCase, AnInputMustHaveTheModelsShapeAndKind) {
  const auto with = [&](const std::string& spec) { return errors_with("{shape: [batch, 4, 2]}", spec); };
  const std::string at = "c.yaml:8: error: input 'hidden_states' ";
  EXPECT_EQ(with("{shape: [batch, 4, 3]}"),
            at + "has shape [batch, 4, 3], and the model takes [batch, any, 2]");
  EXPECT_EQ(with("{shape: [1, 4, 2]}"), at + "has shape [1, 4, 2], and the model takes [batch, any, 2]");
  EXPECT_EQ(with("[1, 4, 2]"), at + "must be a tensor of shape [batch, any, 2]");
  EXPECT_EQ(with("{shape: [batch, 4, 2], dtype: float16}"),
            at + "takes each combination's dtype; remove its `dtype`");
  EXPECT_EQ(with("{shape: [batch, 4, 2], integers: [0, 2]}"), at + "must hold floating values, not int64");
  EXPECT_EQ(with("{shape: [batch, 4, 2], file: x.npy}"), "c.yaml:8: error: x.npy: no such file");
  folder_.write("x.npy", npy("'<f2'", "(1, 4, 2)", std::string(16, '\0')));
  EXPECT_EQ(with("{shape: [batch, 4, 2], file: x.npy}"), "");
  EXPECT_EQ(with("{file: x.npy}"), at + "has shape [1, 4, 2], and the model takes [batch, any, 2]; a file "
                                        "has a batch axis only if `shape` says so");
  EXPECT_EQ(errors_with("{per_sample: [[[1, 2, 2]]]}", "{shape: [batch, 3]}"),
            "c.yaml:11: error: input 'img_shapes' must be plain values, not a tensor");
  EXPECT_EQ(errors_with("[[[1, 2, 2]]]", "[[[1, 2, 2]], [[1, 2, 3]]]"),
            "c.yaml:11: error: 'img_shapes' describes 6 tokens, but 'hidden_states' has 4");
}

TEST_F(CheckCase, OptionalInputsMayBeNullAndUnsupportedOnesMustBe) {
  EXPECT_EQ(errors("  guidance: null\n  encoder_hidden_states_mask: null"), "");
  EXPECT_EQ(errors("  attention_kwargs.scale: 2"),
            "c.yaml:13: error: this family does not implement the input 'attention_kwargs.scale'");
  EXPECT_EQ(errors("  controlnet_block_samples: {list: [{shape: [batch, 4, 24]}, {shape: [batch, 4, 8]}]}"),
            "c.yaml:13: error: input 'controlnet_block_samples[1]' has shape [batch, 4, 8], and the model "
            "takes [batch, 4, 24]");
  EXPECT_EQ(errors("  controlnet_block_samples: {shape: [batch, 4, 24]}"),
            "c.yaml:13: error: input 'controlnet_block_samples' must be a `list` of tensors of shape [batch, "
            "4, 24]");
}

TEST_F(CheckCase, IndicesMustBeInRangeForEverySampleAndSeed) {
  edit("in_channels", "use_additional_t_cond: true, in_channels");
  const auto with = [&](const std::string& source) {
    return errors("  additional_t_cond: {shape: [batch], " + source + "}");
  };
  const std::string at = "c.yaml:13: error: input 'additional_t_cond' must ";
  EXPECT_EQ(with("integers: [0, 2]"), "");
  EXPECT_EQ(with("integers: [0, 3]"), at + "stay between 0 and 1, and reaches 2");
  EXPECT_EQ(with("per_sample: [{values: [1]}, {values: [-1]}]"), at + "stay between 0 and 1, and reaches -1");
  EXPECT_EQ(with("fill: 1"), at + "hold integers, not floating values");
}

TEST_F(CheckCase, HeadsMustDivideInEveryLayoutThatRuns) {
  EXPECT_EQ(
      errors(
          "matrix:\n  layout:\n  - {tp: 3}\n  - {ring: 3, tp: 4}\n  - {ulysses: 8}\n  - {tp: 4, ulysses: 2}"),
      "c.yaml:15: error: tp 3 does not divide the model's 4 attention heads\n"
      "c.yaml:17: error: ulysses 8 does not divide the model's 4 attention heads\n"
      "c.yaml:18: error: tp 4 times ulysses 2 is 8, which does not divide the model's 4 attention heads");
  EXPECT_EQ(errors("reference: {layout: {tp: 3}}"),
            "c.yaml:13: error: tp 3 does not divide the model's 4 attention heads");
  const std::string matrix = "matrix: {seed: [0, 1], layout: [{}, {tp: 3}], exclude: ";
  EXPECT_EQ(errors(matrix + "[{layout: {tp: 3}}]}"), "");
  EXPECT_THAT(errors(matrix + "[{layout: {tp: 3}, seed: 0}]}"), StartsWith("c.yaml:13: error: tp 3 "));
}

TEST_F(CheckCase, AnErrorSharedByPresetsIsReportedOnce) {
  const std::string presets =
      "presets: {a: {}, b: {}, six: {model: {config: {num_attention_heads: 6}}}}\n"
      "matrix: {preset: [a, b, six], layout: {tp: 3}}";
  EXPECT_EQ(errors(presets),
            "c.yaml:14: error: tp 3 does not divide the model's 4 attention heads (in presets a, b)");
  edit("num_layers", "num_layer");
  EXPECT_EQ(errors(presets), "c.yaml:4: error: unknown config key 'num_layer'; did you mean 'num_layers'?");
}

TEST_F(CheckCase, InputAndLayoutErrorsAreReportedTogetherWithoutFollowOnErrors) {
  edit("[batch, 4, 2]", "[batch, 4, 7]");
  edit("[batch, 5, 3]", "[batch, 5, 7]");
  EXPECT_EQ(
      errors("  encoder_hidden_states_mask: {shape: [batch, 5]}\nmatrix: {layout: {tp: 3}}"),
      "c.yaml:8: error: input 'hidden_states' has shape [batch, 4, 7], and the model takes [batch, any, 2]\n"
      "c.yaml:9: error: input 'encoder_hidden_states' has shape [batch, 5, 7], and the model takes [batch, "
      "any, 3]\n"
      "c.yaml:14: error: tp 3 does not divide the model's 4 attention heads");
}

TEST_F(CheckCase, WithAnUnreadableCheckpointOnlyTheCasesConfigKeysAreChecked) {
  edit("random", "absent");
  edit("attention_head_dim: 6,", "");
  const std::string checkpoint_error = errors("matrix: {layout: {tp: 3}}");
  EXPECT_THAT(checkpoint_error, StartsWith("c.yaml:3: "));
  EXPECT_EQ(checkpoint_error.find('\n'), std::string::npos);
  EXPECT_EQ(
      errors_with("num_layers", "num_layer"),
      checkpoint_error + "\nc.yaml:4: error: unknown config key 'num_layer'; did you mean 'num_layers'?");
}

TEST_F(CheckCase, ADenseGlobMustMatchASplitLinearInSomePreset) {
  const auto with = [&](const std::string& glob) {
    return errors("patches: {p: {dense: ['" + glob +
                  "']}}\n"
                  "presets: {a: {}, deep: {model: {config: {num_layers: 2}}}}\n"
                  "matrix: {preset: [a, deep], patch: p, layout: {tp: 2}}");
  };
  EXPECT_EQ(with("transformer_blocks.1.*"), "");
  EXPECT_EQ(with("proj_out"),
            "c.yaml:13: error: 'proj_out' matches only linears that `tp` leaves whole, so `dense` would "
            "change nothing");
  EXPECT_EQ(with("text_in"),
            "c.yaml:13: error: 'text_in' matches no linear of the model; did you mean 'txt_in'?");
  EXPECT_THAT(
      with("*.ff.*"),
      StartsWith(
          "c.yaml:13: error: '*.ff.*' matches no linear of the model; `tp` splits transformer_blocks.0."));
}

TEST_F(CheckCase, ACheckpointMustHaveExactlyTheModelsWeights) {
  auto tensors = matching_weights();
  edit("random", "m.safetensors");
  folder_.write("m.safetensors", safetensors(tensors));
  EXPECT_EQ(errors(), "");
  tensors.erase("img_in.bias");
  for (const char* name : {"a", "b", "c", "d", "e"}) tensors[name] = counting({1});
  tensors["txt_norm.weight"] = counting({3, 1});
  tensors["img_in.weight"] = counting({24, 2}, DType::int8);
  folder_.write("m.safetensors", safetensors(tensors));
  EXPECT_EQ(
      errors(),
      "c.yaml:3: error: the checkpoint m.safetensors does not fit the model: 1 weight missing (img_in.bias); "
      "5 weights that the model does not have (a, b, c and 2 more); "
      "1 weight of the wrong shape (txt_norm.weight is [3, 1] instead of [3]); "
      "1 weight not floating (img_in.weight is int8)");
}

TEST_F(CheckCase, AnErrorInConfigJsonIsLocatedThere) {
  folder_.write("m/model.safetensors", safetensors(matching_weights()));
  edit("random", "m");
  folder_.write("m/config.json", "{\n\"_class_name\": \"QwenImageTransformer2DModel\",\n\"patch_size\": 0}");
  EXPECT_EQ(errors(), "m/config.json:3: error: 'patch_size' must be a positive integer, not 0");
  EXPECT_EQ(errors_with("in_channels", "patch_size: 2, in_channels"), "");
  folder_.write("m/config.json", "{\n\"_class_name\": \"AutoencoderKL\",\n\"latent_channels\": 4}");
  EXPECT_EQ(errors(),
            "m/config.json:2: error: the checkpoint is of class AutoencoderKL, and family 'qwen_image' is "
            "QwenImageTransformer2DModel");
}

}  // namespace
}  // namespace lockstep
