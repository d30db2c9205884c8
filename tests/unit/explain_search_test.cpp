#include <gtest/gtest.h>

#include <algorithm>

#include "explain/bisect.h"
#include "explain/block_name.h"

namespace lockstep::explain {
namespace {

NameSet linears_of_three_blocks() {
  NameSet names{"text_in"};
  for (const std::string block : {"blocks.0.", "blocks.1.", "blocks.10."}) {
    for (const char* linear : {"mlp.0", "mlp.2", "q"}) names.push_back(block + linear);
  }
  std::ranges::sort(names);
  return names;
}

bool contains_all(const NameSet& set, const NameSet& wanted) { return std::ranges::includes(set, wanted); }

template <typename Predicate>
NameSet minimal_set_for(const Predicate& is_sufficient) {
  return minimal_set(linears_of_three_blocks(), [&](const std::vector<NameSet>& sets) {
    std::vector<bool> answers;
    std::ranges::transform(sets, std::back_inserter(answers), is_sufficient);
    return answers;
  });
}

TEST(Bisect, FindsEveryNeededSet) {
  const NameSet all = linears_of_three_blocks();
  for (unsigned chosen = 1; chosen < 1U << all.size(); chosen += 7) {
    NameSet needed;
    for (size_t i = 0; i < all.size(); ++i) {
      if (((chosen >> i) & 1U) != 0) needed.push_back(all[i]);
    }
    EXPECT_EQ(minimal_set_for([&](const NameSet& set) { return contains_all(set, needed); }), needed);
  }
}

TEST(Bisect, KeepsOneOfTwoInterchangeableLinears) {
  const NameSet found = minimal_set_for([](const NameSet& set) {
    return contains_all(set, {"blocks.0.q", "text_in"}) || contains_all(set, {"blocks.1.mlp.2", "text_in"});
  });
  EXPECT_TRUE(found == (NameSet{"blocks.0.q", "text_in"}) || found == (NameSet{"blocks.1.mlp.2", "text_in"}));
}

TEST(Bisect, UsesAGlobOnlyWhereItMatchesNothingElse) {
  const NameSet chosen{"blocks.0.mlp.2", "blocks.0.q", "blocks.1.mlp.2", "blocks.1.q", "blocks.10.q"};
  EXPECT_EQ(globs_for(chosen, linears_of_three_blocks()),
            (std::vector<std::string>{"blocks.0.mlp.2", "blocks.*.q", "blocks.1.mlp.2"}));
}

TEST(BlockName, OnlyTheFirstNumberIsTheBlockIndex) {
  EXPECT_EQ(in_any_block("blocks.12.mlp.0"), "blocks.*.mlp.0");
  EXPECT_EQ(in_any_block("blocks.3#2[1]"), "blocks.*#2[1]");
  EXPECT_EQ(in_any_block("2[in]"), "2[in]");
  EXPECT_EQ(in_any_block("norm1.linear_2[0]"), "norm1.linear_2[0]");
  EXPECT_EQ(block_of("blocks.12.mlp.0"), "blocks.12");
  EXPECT_EQ(block_of("blocks.3#2[1]"), "blocks.3");
  EXPECT_EQ(block_of("norm1.linear_2[0]"), "");
}

}  // namespace
}  // namespace lockstep::explain
