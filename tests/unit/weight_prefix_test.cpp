#include "inputs/weight_prefix.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/float8.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

class WeightPrefix : public testing::Test {
 protected:
  // Adds tensors. Each one's file is its own name, which shows where a selected tensor came from.
  void add(const std::vector<std::string>& names, const Encoding& encoding = {}) {
    for (const std::string& name : names)
      checkpoint_.tensors.try_emplace(name, name, DType::float32, Shape{0}, nullptr, encoding);
  }
  // "name=stored name" for each selected tensor, or the error.
  std::string selected(const std::string& stated = "") {
    checkpoint_.stated_prefix.value = stated;
    try {
      check_stated_prefix(checkpoint_);
      std::string text;
      for (const auto& [name, tensor] : select_weights(checkpoint_, names_).tensors)
        text += (text.empty() ? "" : " ") + name + "=" + tensor.file().string();
      return text;
    } catch (const InputError& error) {
      return error.diagnostics().front().message;
    }
  }

  Checkpoint checkpoint_{"m"};
  std::set<std::string> names_{"a.w", "b.w"};
};

TEST_F(WeightPrefix, LeavesOutOtherComponentsButNothingUnderThePrefix) {
  add({"model.dit.a.w", "model.dit.b.w", "model.dit.b.scale", "vae.a.w", "step"});
  EXPECT_EQ(selected(), "a.w=model.dit.a.w b.scale=model.dit.b.scale b.w=model.dit.b.w");
  EXPECT_EQ(selected("vae"), "a.w=vae.a.w");
}

TEST_F(WeightPrefix, KeepsNamesThatFitAsTheyAre) {
  names_ = {"w", "model.w", "model.model.w", "_orig_mod.v"};
  add({"model.w", "model.model.w", "_orig_mod.v"});
  EXPECT_EQ(selected(), "_orig_mod.v=_orig_mod.v model.model.w=model.model.w model.w=model.w");
}

TEST_F(WeightPrefix, SeveralCopiesNeedAChoice) {
  add({"s.model.a.w", "s.model.b.w", "s.model_ema.module.a.w", "s.model_ema.module.b.w"});
  EXPECT_EQ(selected(),
            "the checkpoint m has the model's weights under several prefixes ('s.model.', "
            "'s.model_ema.module.'); choose one with `weights_prefix`");
  for (const char* stated : {"s.model.", "s.model", "model"})
    EXPECT_EQ(selected(stated), "a.w=s.model.a.w b.w=s.model.b.w");
  EXPECT_EQ(selected("model_ema"), "a.w=s.model_ema.module.a.w b.w=s.model_ema.module.b.w");
  EXPECT_THAT(selected("s"), HasSubstr("several prefixes"));
  EXPECT_EQ(selected("ema"), "the checkpoint m has no tensor under 'ema.'; its names start with s");
}

TEST_F(WeightPrefix, RemovesWhatTorchCompileAddsAtAnyDepth) {
  add({"module._orig_mod.a._orig_mod.w", "module._orig_mod.b.w"});
  for (const char* stated : {"", "_orig_mod.", "module"})
    EXPECT_EQ(selected(stated), "a.w=module._orig_mod.a._orig_mod.w b.w=module._orig_mod.b.w");
}

TEST_F(WeightPrefix, AnUnreadableTensorMattersOnlyUnderThePrefix) {
  add({"model.a.w", "model.b.w"});
  checkpoint_.unreadable.try_emplace("optimizer.0", Location{}, "outside");
  EXPECT_EQ(selected(), "a.w=model.a.w b.w=model.b.w");
  checkpoint_.unreadable.try_emplace("model.c", Location{}, "inside");
  EXPECT_EQ(selected(), "inside");
}

TEST_F(WeightPrefix, ScalesBesideFloat8WeightsAreNotDropped) {
  add({"model.a.w", "model.b.w"}, {.float8 = find_float8("F8_E4M3")});
  add({"clip.logit_scale", "clip.w"});
  EXPECT_EQ(selected(), "a.w=model.a.w b.w=model.b.w");
  add({"model_scales.a.w"});
  EXPECT_THAT(selected(),
              HasSubstr("float8 weights under 'model.', and scales outside it (model_scales.a.w)"));
  EXPECT_EQ(selected("model"), "a.w=model.a.w b.w=model.b.w");
}

}  // namespace
}  // namespace lockstep
