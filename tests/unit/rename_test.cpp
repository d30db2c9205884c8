#include "core/rename.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(Rename, ReplacesWholeComponentsOnly) {
  const Renames rules{{"q", "to_q"}, {"mlp.up", "ff"}};
  EXPECT_EQ(renamed(rules, "attn.q.weight"), "attn.to_q.weight");
  EXPECT_EQ(renamed(rules, "attn.qkv.seq"), "attn.qkv.seq");
  EXPECT_EQ(renamed(rules, "mlp.up#2[1]"), "ff#2[1]");
  EXPECT_EQ(renamed(rules, "mlp.upper"), "mlp.upper");
}

TEST(Rename, SubstitutesStarsAndContinuesAfterAMatch) {
  const Renames rules{{"layer_*", "blocks.*"}, {"*_proj", "to_*"}};
  EXPECT_EQ(renamed(rules, "layer_12.q_proj.bias"), "blocks.12.to_q.bias");
}

TEST(Rename, FindsTheOtherPartsOfAFusedName) {
  const FuseRules rules{{"e.*.w1", {"e.*.w1", "e.*.w3"}}};
  const FusedName found = fused_name(rules, "moe.e.12.w1#2").value_or(FusedName());
  EXPECT_EQ(found.fused, "moe.e.12.w1#2");
  EXPECT_EQ(found.parts, (std::vector<std::string>{"moe.e.12.w1#2", "moe.e.12.w3#2"}));
  EXPECT_EQ(fused_name(rules, "e.0.w3.bias").value_or(FusedName()).index, 1);
  EXPECT_FALSE(fused_name(rules, "e.0.w13.bias"));
}

TEST(Rename, DoesNotRenameItsOwnResult) { EXPECT_EQ(renamed({{"a", "b"}, {"b", "a"}}, "a.b.a"), "b.a.b"); }

TEST(Rename, CanDropAComponent) {
  EXPECT_EQ(renamed({{"model", ""}}, "model.norm.weight"), "norm.weight");
  EXPECT_EQ(renamed({{"inner", ""}}, "proj.inner[0]"), "proj[0]");
}

}  // namespace
}  // namespace lockstep
