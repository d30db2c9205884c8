#include "core/tap_key.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep {
namespace {

TEST(TapKey, ParsesCallIndexAndProbe) {
  EXPECT_EQ(TapKey::parse("blocks.0.attn"), (TapKey{"blocks.0.attn"}));
  EXPECT_EQ(TapKey::parse("attn#2"), (TapKey{"attn", 2}));
  EXPECT_EQ(TapKey::parse("attn[0]"), (TapKey{"attn", 1, 0}));
  EXPECT_EQ(TapKey::parse("attn#12[34]"), (TapKey{"attn", 12, 34}));
  EXPECT_EQ(TapKey::parse("attn[q_rot]"), (TapKey{"attn", 1, std::nullopt, "q_rot"}));
  EXPECT_EQ(TapKey::parse("attn#2[keys]"), (TapKey{"attn", 2, std::nullopt, "keys"}));
}

TEST(TapKey, ParsesThePhase) {
  EXPECT_EQ(TapKey::parse("grad:attn#2[1]"), (TapKey{"attn", 2, 1, "", Phase::gradient}));
  EXPECT_EQ((TapKey{.module = "up.weight", .phase = Phase::update}).name(), "update:up.weight");
  EXPECT_EQ(in_phase(Phase::forward, "grad:attn#2"), "attn#2");
  EXPECT_EQ(in_phase(Phase::update, "grad:up.weight"), "update:up.weight");
  EXPECT_TRUE(is_input_gradient(input_gradient_name("images[0]")));
  EXPECT_FALSE(is_output("grad:output"));
}

TEST(TapKey, OtherSuffixesBelongToTheModule) {
  for (const char* module : {"", "a#", "a#b", "a#0", "a#1", "a#02", "a#-2", "a#2.b", "a#99999999999", "a[",
                             "a]", "a[]", "a[01]", "a[-1]", "a[0].b", "a[99999999999]"}) {
    EXPECT_EQ(TapKey::parse(module), (TapKey{module})) << module;
  }
}

TEST(TapKey, AModuleNameMayContainTheSeparators) {
  for (const char* module : {"experts[3].up", "c#.head", "a#2", "a[1]"}) {
    for (const TapKey& key :
         {TapKey{module, 3}, TapKey{module, 3, 0}, TapKey{module, 3, std::nullopt, "keys"}}) {
      EXPECT_EQ(TapKey::parse(key.name()), key) << key.name();
      EXPECT_EQ(module_of(key.name()), module);
    }
  }
}

TEST(TapKey, AnyTextRoundTrips) {
  constexpr std::string_view kAlphabet = "##[[]]0129-+.aZ \xFF";
  std::mt19937 random(0);
  for (int round = 0; round < 50'000; ++round) {
    std::string text(random() % 9, ' ');
    for (char& letter : text) letter = kAlphabet[random() % kAlphabet.size()];
    const TapKey key = TapKey::parse(text);
    ASSERT_EQ(key.name(), text);
    ASSERT_EQ(module_of(text), key.module);
    ASSERT_EQ(is_probe(text), !key.probe.empty()) << text;
  }
}

TEST(TapKey, DerivesOtherKeysOfTheSameCall) {
  const TapKey key = TapKey::parse("attn#2[1]");
  EXPECT_EQ(key.with_probe("keys").name(), "attn#2[keys]");
  EXPECT_EQ(key.result(0, 1).name(), "attn#2");
  EXPECT_EQ(key.result(0, 2).name(), "attn#2[0]");
  EXPECT_EQ(key.with_probe("keys").result(1, 2), key);
}

TEST(TapKey, RecognisesTheModelOutput) {
  EXPECT_TRUE(is_output("output"));
  EXPECT_TRUE(is_output("output[1]"));
  EXPECT_FALSE(is_output("output.dense"));
  EXPECT_FALSE(is_output("attn.output"));
}

}  // namespace
}  // namespace lockstep
