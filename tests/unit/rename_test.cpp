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

TEST(Rename, DoesNotRenameItsOwnResult) { EXPECT_EQ(renamed({{"a", "b"}, {"b", "a"}}, "a.b.a"), "b.a.b"); }

TEST(Rename, CanDropAComponent) {
  EXPECT_EQ(renamed({{"model", ""}}, "model.norm.weight"), "norm.weight");
  EXPECT_EQ(renamed({{"inner", ""}}, "proj.inner[0]"), "proj[0]");
}

}  // namespace
}  // namespace lockstep
