#include "core/untrusted_json.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(UntrustedJson, MembersKeepOffsetsDuplicatesAndRawValues) {
  std::vector<std::tuple<std::string, std::string_view, size_t>> found;
  for (const auto& [key, value, offset] :
       json_members(R"({"a":1,"\":":"}" , "a":{"b":[2]},"c":-1.5,"d":null,"e":7})"))
    found.emplace_back(key, value, offset);
  EXPECT_EQ(found, (decltype(found){{"a", "1", 1},
                                    {"\":", R"("}")", 7},
                                    {"a", R"({"b":[2]})", 19},
                                    {"c", "-1.5", 33},
                                    {"d", "null", 42},
                                    {"e", "7", 51}}));
  EXPECT_TRUE(json_members("{}").empty());
  for (const char* text : {"", "3", R"([{"a":1}])", R"({"a":1} x)"})
    EXPECT_THROW(json_members(text), JsonError) << text;
}

TEST(UntrustedJson, LimitsNestingButNotBracketsInStrings) {
  const auto lists = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_FALSE(parse_shallow(lists(128)).is_discarded());
  EXPECT_FALSE(parse_shallow("[[]," + lists(127) + "]").is_discarded());
  EXPECT_TRUE(parse_shallow(lists(129)).is_discarded());
  EXPECT_TRUE(parse_shallow('"' + lists(200) + '"').is_string());
  EXPECT_TRUE(parse_shallow("{").is_discarded());
  EXPECT_NO_THROW(json_members(R"({"a":)" + lists(64) + "}"));
  EXPECT_THROW(json_members(R"({"a":)" + lists(65) + "}"), JsonError);
}

}  // namespace
}  // namespace lockstep
