#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "cases/source.h"
#include "plan/plan.h"
#include "unit/case_text.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::EndsWith;

std::filesystem::path fixtures() { return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / "tests/cases"; }

std::string numbers(int count) {
  std::string list = "[1";
  for (int i = 2; i <= count; ++i) list += "," + std::to_string(i);
  return list + "]";
}

TEST(CaseSyntaxErrors, EachBadFileGivesOnlyTheErrorInItsFirstLine) {
  for (const char* folder : {"bad", "bad-semantic"}) {
    ASSERT_FALSE(std::filesystem::is_empty(fixtures() / folder));
    for (const auto& entry : std::filesystem::directory_iterator(fixtures() / folder)) {
      const std::string text = read_case_bytes(entry.path());
      std::string expected = text.substr(2, text.find('\n') - 2);
      expected.erase(expected.find("error: "), std::string("error: ").size());
      EXPECT_THAT(errors_of([&] { load_case(entry.path()); }), ElementsAre(expected)) << entry.path();
    }
  }
}

TEST(CaseSyntaxErrors, AllAreReportedInLineOrder) {
  EXPECT_THAT(
      errors_in("timeout: soon\n"
                "tagz: [a]\n"
                "model: {family: a, family: b}\n"
                "inputs: {x: {shape: [batch, text]}}\n"
                "matrix: {seed: 007, patch: mine}\n"),
      ElementsAre("1:10: 'timeout' takes seconds, above 0 and up to 10000000, not 'soon'",
                  "2:1: unknown key 'tagz' in the case; did you mean 'tags'?",
                  "3:20: duplicate key 'family'; the first is on line 3",
                  "4:29: unknown dim 'text'; expected one of batch",
                  "5:16: '007' is octal to some YAML readers and decimal to others; drop the leading zero",
                  testing::StartsWith("5:28: unknown patch 'mine'")));
}

TEST(CaseSyntaxErrors, TheCaretCountsCharactersNotBytes) {
  try {
    load_text(
        "\xEF\xBB\xBF"
        "dims: {größe: x}\r\n" +
        small_case());
    FAIL();
  } catch (const InputError& error) {
    EXPECT_THAT(error.what(),
                EndsWith("c.yaml:1:15: error: 'größe' takes an integer from 1 to 1000000000, not 'x'\n"
                         "  dims: {größe: x}\n"
                         "                ^"));
  }
}

TEST(CaseSyntaxErrors, AnErrorSharedByPresetsIsReportedOnce) {
  EXPECT_THAT(errors_in(small_case("dims: {n: 0}\npresets: {a: {}, b: {}}\nmatrix: {preset: [a, b]}")),
              ElementsAre("3:11: 'n' takes an integer from 1 to 1000000000, not '0'"));
}

TEST(CaseSyntaxErrors, FilesThatAreNotCases) {
  EXPECT_THAT(errors_in("# nothing\n"),
              ElementsAre("1:1: the file is empty; a case needs 'model' and 'inputs'"));
  EXPECT_THAT(errors_in("name: gr\xF6\xDF\n"),
              ElementsAre("1:9: byte 0xf6 is not text here; save the file as UTF-8"));
  using namespace std::string_literals;
  // UTF-16 with an unpaired surrogate, and with an odd number of bytes.
  EXPECT_THAT(errors_in("a\0\0\xD8:\0"s),
              ElementsAre("1:2: byte 0xed is not text here; save the file as UTF-8"));
  EXPECT_THAT(errors_in("a\0:"s), ElementsAre("1:2: byte 0xff is not text here; save the file as UTF-8"));
  EXPECT_THAT(errors_in("{}\n,"), ElementsAre("2:1: not valid YAML: stray text"));
  EXPECT_THAT(errors_of([] { load_case(fixtures() / "absent.yaml"); }),
              ElementsAre("0:0: cannot read the case: No such file or directory"));
}

TEST(CaseSyntaxErrors, TabsAndNoBreakSpacesInIndentation) {
  EXPECT_THAT(errors_in(small_case("# [\nmatrix:\n  \tseed: 1")),
              ElementsAre("5:3: this line is indented with a tab; YAML takes only spaces"));
  EXPECT_THAT(errors_in(small_case("matrix:\n\u00A0\u00A0seed: 1")),
              ElementsAre("4:1: this line is indented with a no-break space; YAML takes only plain spaces"));
}

TEST(CaseSyntaxErrors, AnEmptyItemIsShownAtItsList) {
  EXPECT_THAT(errors_in(small_case("matrix:\n  seed:\n  - 1\n  -\ntimeout: 1")),
              ElementsAre("5:3: 'seed' takes a 64-bit integer, not an empty value"));
}

TEST(CaseSyntaxErrors, OverridesPointIntoTheArgument) {
  EXPECT_THAT(errors_in(small_case(), {"matrix.sed=1", "matrix.batch=[1,x]"}),
              ElementsAre("1:8: unknown key 'sed' in 'matrix'; did you mean 'seed'?",
                          "1:17: 'batch' takes an integer from 1 to 65536, not 'x'"));
  EXPECT_THAT(errors_in(small_case(), {"matrix.seed", "matrix.seed="}),
              ElementsAre("1:1: --set takes dotted.key=value, such as matrix.seed=[1,2]"));
  EXPECT_THAT(errors_in(small_case(), {"model.family.x=1"}),
              ElementsAre("1:14: 'family' is not a mapping, so set it as a whole"));
  EXPECT_THAT(errors_in(small_case(), {"matrix.seed=[1"}),
              ElementsAre("1:13: this list lacks a ',' or its closing ']'"));
}

TEST(CaseSyntaxErrors, ASelectorThatNeverMatchedIsAnErrorUnderOverridesToo) {
  EXPECT_THAT(errors_in(small_case("matrix: {seed: [0, 1], exclude: [{seed: 2}]}"), {"matrix.seed=0"}),
              ElementsAre("3:34: this selector matches no cell of the matrix"));
}

TEST(CaseLimits, FileSize) {
  EXPECT_THAT(errors_in(small_case("#" + std::string(1 << 20, 'x'))),
              ElementsAre("0:0: the file is over the limit of 1 MiB for a case"));
}

TEST(CaseLimits, Nesting) {
  for (const size_t depth : {100, 500'000}) {
    EXPECT_THAT(errors_in("tags: " + std::string(depth, '[') + std::string(depth, ']')),
                ElementsAre(EndsWith("nesting is over the limit of 64 levels")));
  }
}

TEST(CaseLimits, AliasExpansion) {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  const auto over_limit = ElementsAre(
      EndsWith("with its aliases written out, the case is over the limit of 200000 values or 1 MiB"));
  EXPECT_THAT(errors_in(bomb), over_limit);
  EXPECT_THAT(errors_in("tags: [&a " + std::string(300'000, 'x') + ", *a, *a, *a]"), over_limit);
}

TEST(CaseLimits, MatrixCells) {
  EXPECT_THAT(errors_in(small_case(fmt::format("matrix: {{seed: {0}, batch: {0}}}", numbers(1000)))),
              ElementsAre("3:1: the matrix has 1000000 cells, over the limit of 200000"));
}

// Whatever the text, the outcome is a located error or a case whose resolved text loads to the same case.
void expect_case_or_error(const std::string& text) {
  std::optional<Case> loaded;
  try {
    loaded = load_text(text);
  } catch (const InputError& error) {
    EXPECT_GT(error.diagnostics().front().where.line, 0) << text;
    return;
  }
  EXPECT_EQ(load_text(loaded->resolved).resolved, loaded->resolved) << text;
  EXPECT_FALSE(make_plan({*loaded}).combinations.empty()) << text;
}

TEST(CorruptedCase, AFileCutAtEveryByte) {
  const std::string text = read_case_bytes(fixtures() / "good/as-typed.yml");
  for (size_t size = 0; size <= text.size(); ++size) expect_case_or_error(text.substr(0, size));
}

TEST(CorruptedCase, RandomEdits) {
  const std::string original = read_case_bytes(fixtures() / "good/every-key.yaml");
  const std::string alphabet = "[]{},:-?&*!|>'\"#%~.+\\ \n\t01ex";
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  for (int round = 0; round < 500; ++round) {
    std::string text = original;
    const size_t at = random() % text.size();
    text.replace(at, random() % 8, random() % 2, alphabet[random() % alphabet.size()]);
    expect_case_or_error(text);
  }
}

}  // namespace
}  // namespace lockstep
