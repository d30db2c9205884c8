#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cases/matrix.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

std::string case_with_rows(const std::string& placements, const std::string& more = "") {
  return "model: {python: 'nets:Net', placements: " + placements +
         "}\ninputs: {x: {shape: [batch]}}\naxes: [rows]\n" + more;
}

std::map<std::string, Spread> stated_spreads(const std::string& placement) {
  const Case loaded = load_text(case_with_rows("{a: " + placement + "}"));
  return loaded.model.python.value_or(PythonSpec()).placements.at(0).spreads;
}

TEST(CaseAxes, SelectorsAndTheResolvedTextKeepThem) {
  const Case loaded = load_text(case_with_rows("{}", R"(matrix:
  layout: [{tp: 2, rows: 3, fsdp: 2, cfg: 2}, {pp: 2, rows: 2}]
  exclude: {layout: {pp: "*"}}
)"));
  const std::vector<Cell> cells = cells_of(loaded.matrix);
  ASSERT_EQ(cells.size(), 1);
  EXPECT_EQ(layout_label(cells[0].layout), "fsdp=2,cfg=2,rows=3,tp=2");
  EXPECT_EQ(cells_of(load_text(loaded.resolved).matrix), cells);
  EXPECT_THAT(loaded.other_axes, testing::ElementsAre("cfg", "fsdp", "pp", "rows"));
}

TEST(CaseAxes, TheRanksOfManyAxesDoNotOverflow) {
  EXPECT_THAT(errors_in(case_with_rows(
                  "{}", "matrix: {layout: {rows: 4096, cfg: 4096, pp: 4096, ep: 4096, tp: 4096, dp: 16}}")),
              testing::ElementsAre(testing::HasSubstr("needs 18446744073709551616 ranks")));
}

TEST(CaseAxes, APlacementAppliesToEveryAxisOfAForward) {
  std::vector<std::string> axes;
  for (const auto& [axis, spread] : stated_spreads("partial")) axes.push_back(axis);
  EXPECT_THAT(axes, testing::UnorderedElementsAre("cfg", "ep", "pp", "ring", "rows", "sp", "tp", "ulysses"));
}

TEST(CaseAxes, AShardHasAnOrderAndReplicatedSegments) {
  const auto spreads = stated_spreads(
      "{shard: 1, order: zigzag, rows: {shard: 2, order: striped, segments: [1, 4, 2], replicated_segments: "
      "[2, 0]}}");
  EXPECT_EQ(spreads.at("ring"), (Spread{Spread::Kind::shard, 1, {}, Spread::Order::zigzag}));
  EXPECT_EQ(spreads.at("rows"), (Spread{Spread::Kind::shard, 2, {1, 4, 2}, Spread::Order::striped, {0, 2}}));
}

}  // namespace
}  // namespace lockstep
