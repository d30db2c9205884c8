#include "terminal/table.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(DisplayWidth, CountsColumnsAndNotBytes) {
  EXPECT_EQ(display_width("é→"), 2);
  EXPECT_EQ(display_width("e\u0301"), 1);
  EXPECT_EQ(display_width("模型"), 4);
  EXPECT_EQ(display_width("🙂"), 2);
  EXPECT_EQ(display_width("\x1b[1;31mred\x1b[0m"), 3);
}

TEST(DisplayWidth, HandlesTruncatedText) {
  EXPECT_EQ(display_width("a\x1b[1"), 1);
  EXPECT_EQ(display_width("a\xE6"), 2);
}

TEST(Table, AlignsColumnsAndLeavesNoTrailingSpaces) {
  Table table({Align::left, Align::right});
  table.add_row({"tap", "ratio", "state"});
  table.add_row({"café", "\x1b[31m12\x1b[0m", ""});
  table.add_line("a line that is wider than the table");
  table.add_row({"x"});
  EXPECT_EQ(table.render("  "),
            "  tap   ratio  state\n"
            "  café     \x1b[31m12\x1b[0m\n"
            "  a line that is wider than the table\n"
            "  x\n");
}

}  // namespace
}  // namespace lockstep
