#include "explain/shrink_controls.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace lockstep::explain {
namespace {

using Ids = std::vector<std::string>;

Cell cell_of(const char* layout, const std::string& patch = kNoPatch, int64_t batch = 2) {
  return {.batch = batch, .patch = patch, .layout = layout_from_json(Json::parse(layout))};
}

Ids chosen_for(const Cell& diverged, const std::vector<Control>& passed) {
  Ids ids;
  std::ranges::transform(choose_controls(diverged, passed), std::back_inserter(ids), &Control::id);
  return ids;
}

TEST(ShrinkControls, ThoseThatDifferOnlyInPatchOrOptionsExcludeTheOthers) {
  const Cell diverged = cell_of(R"({"ring": 2, "options": {"bug": true, "order": "zigzag"}})");
  EXPECT_EQ(chosen_for(diverged, {{"one rank", cell_of("{}")},
                                  {"plain", cell_of(R"({"ring": 2})")},
                                  {"fixed", cell_of(R"({"ring": 2, "options": {"order": "zigzag"}})")}}),
            (Ids{"fixed", "plain"}));
}

TEST(ShrinkControls, OthersServeUnlessTheyNeedMoreRanksOrAnotherPreset) {
  Cell other_preset = cell_of(R"({"tp": 2})", "fused");
  other_preset.preset = "large";
  EXPECT_EQ(chosen_for(cell_of(R"({"tp": 2})"), {{"wider", cell_of(R"({"tp": 4})")},
                                                 {"preset", other_preset},
                                                 {"twin", cell_of(R"({"tp": 2})")},
                                                 {"far", cell_of("{}", kNoPatch, 1)},
                                                 {"batch", cell_of(R"({"tp": 2})", kNoPatch, 1)}}),
            Ids{"batch"});
}

TEST(ShrinkControls, AtMostThreeDifferentOnes) {
  std::vector<Control> passed;
  for (const char* patch : {"a", "a", "b", "c", "d"}) passed.push_back({patch, cell_of("{}", patch)});
  EXPECT_EQ(chosen_for(cell_of("{}", "bug"), passed), (Ids{"a", "b", "c"}));
}

TEST(ShrinkControls, AControlFollowsOnlyTheSettingsThatItShared) {
  const Cell original =
      cell_of(R"({"rows": 4, "tp": 2, "tp_sequence": true, "options": {"bug": 1}})", "both", 4);
  const Cell shrunk = cell_of(R"({"rows": 2, "options": {"bug": 1}})", "part", 1);
  EXPECT_EQ(
      shrunk_control(cell_of(R"({"rows": 4, "tp": 2, "tp_sequence": true})", "both", 4), original, shrunk, 1),
      cell_of(R"({"rows": 2})", "part", 1));
  EXPECT_EQ(shrunk_control(cell_of(R"({"rows": 3, "tp": 2})", "other", 3), original, shrunk, 2),
            cell_of(R"({"rows": 3})", "other", 2));
}

}  // namespace
}  // namespace lockstep::explain
