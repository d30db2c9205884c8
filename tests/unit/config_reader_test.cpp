#include "family/config_reader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

using testing::ElementsAre;

// Each key is on a line of its own, from line 2.
ConfigReader reader_of(const std::string& json) {
  Config config;
  int line = 1;
  const Json parsed = Json::parse(json);
  for (const auto& item : parsed.items()) config[item.key()] = {item.value(), {"c", ++line}};
  return {config, {"c", 1}};
}

std::string config_errors(const std::string& json) {
  ConfigReader config = reader_of(json);
  const int64_t width = config.integer("width", 6);
  const int64_t heads = config.integer("heads", 4);
  config.integer("refiners", 0, 0);
  config.optional_integer("out", 1);
  config.integers("axes", {1});
  config.number("eps", 1);
  config.flag("gate", false);
  config.fixed("cache", false);
  config.require(width % heads == 0, "heads", "heads must divide width");
  try {
    config.finish();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST(ConfigReader, AcceptsQuotedAndFloatingSpellings) {
  ConfigReader config = reader_of(
      R"({"a": 2.0, "b": "3", "c": null, "d": [1, "2", 3.0], "e": "1e-6", "f": "True", "g": "false"})");
  EXPECT_EQ(config.integer("a", 1), 2);
  EXPECT_EQ(config.optional_integer("b", 1), 3);
  EXPECT_EQ(config.optional_integer("c", 1), std::nullopt);
  EXPECT_THAT(config.integers("d", {}), ElementsAre(1, 2, 3));
  EXPECT_EQ(config.number("e", 1), 1e-6);
  EXPECT_TRUE(config.flag("f", false));
  config.fixed("g", false);
  EXPECT_EQ(config.integer("absent", 7), 7);
  EXPECT_NO_THROW(config.finish());
}

TEST(ConfigReader, ReportsEveryInvalidValue) {
  EXPECT_EQ(
      config_errors(
          R"({"width": "wide", "heads": 2.5, "refiners": -1, "out": 0, "axes": 4, "eps": 0, "gate": 1, "cache": true})"),
      "c:2: error: 'width' must be a positive integer, not \"wide\"\n"
      "c:3: error: 'heads' must be a positive integer, not 2.5\n"
      "c:4: error: 'refiners' must be an integer of at least 0, not -1\n"
      "c:5: error: 'out' must be a positive integer or null, not 0\n"
      "c:6: error: 'axes' must be a list of positive integers, not 4\n"
      "c:7: error: 'eps' must be a positive number, not 0\n"
      "c:8: error: 'gate' must be true or false, not 1\n"
      "c:9: error: this family implements 'cache' only as false, not true");
  EXPECT_EQ(config_errors(R"({"width": 1e30})"), "c:2: error: 'width' must be at most 16777216, not 1e+30");
  EXPECT_EQ(config_errors(R"({"width": true})"), "c:2: error: 'width' must be a positive integer, not true");
}

TEST(ConfigReader, ARequirementPointsAtItsKeyOrElseAtTheModel) {
  EXPECT_EQ(config_errors(R"({"heads": 2, "refiners": 0})"), "");
  EXPECT_EQ(config_errors(R"({"heads": 5})"), "c:2: error: heads must divide width");
  EXPECT_EQ(config_errors("{}"), "c:1: error: heads must divide width");
}

TEST(ConfigReader, AMisspelledKeyCausesNoErrorAboutItsDefault) {
  EXPECT_EQ(config_errors(R"({"head": 2})"), "c:2: error: unknown config key 'head'; did you mean 'heads'?");
}

}  // namespace
}  // namespace lockstep
