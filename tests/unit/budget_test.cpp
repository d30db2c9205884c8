#include "launch/budget.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "unit/case_text.h"

namespace lockstep {
namespace {

constexpr SizeEstimate kPlayedSize{SizeEstimate::Source::measured, 100'000, 8'000, 1'000};

// Plays a sweep of a Python model through, with as many runs at once as get a permit, and keeps its own
// count of the bytes in the run folder.
class PlayedSweep {
 public:
  PlayedSweep(const std::string& store, Room room)
      : plan_(make_plan({load_text("model: {python: 'a:b'}\ninputs: {x: {shape: [batch]}}\nstore: " + store +
                                   "\nmatrix: {seed: [0, 1, 2, 3], batch: [1, 2, 3, 4]}")})),
        budget_(plan_, room),
        bytes_(plan_.runs.size()),
        kept_(plan_.runs.size()) {}

  // Returns the refusal, if there is one.
  std::string play(std::mt19937& chance) {
    for (const Budget::Group& group : budget_.groups()) {
      for (const auto* runs : {&group.yardsticks, &group.variants}) {
        for (const size_t run : *runs) {
          if (std::string refusal = start(run, chance); !refusal.empty()) return refusal;
        }
      }
    }
    while (!running_.empty()) end_one(chance);
    return "";
  }

  int64_t peak() const { return peak_; }
  bool is_lean() const { return budget_.is_lean(); }

 private:
  int64_t tensors_of(size_t run) const {
    return kPlayedSize.tensors * (plan_.runs[run].role == Role::oracle ? 2 : 1);
  }
  void note_peak(int64_t more) { peak_ = std::max(peak_, std::reduce(bytes_.begin(), bytes_.end(), more)); }

  std::string start(size_t run, std::mt19937& chance) {
    Budget::Answer answer = budget_.ask(run);
    for (; !answer.permit && answer.refusal.empty(); answer = budget_.ask(run)) {
      if (running_.empty()) throw std::logic_error("it waits for nothing");
      end_one(chance);
    }
    if (!answer.permit) return answer.refusal;
    if (answer.permit->is_strict && answer.permit->bytes < tensors_of(run))
      return "there is no room for its tensors";
    kept_[run] = std::min(answer.permit->bytes, tensors_of(run));
    if (!budget_.uses_scratch(run)) bytes_[run] = kept_[run] + kPlayedSize.figures;
    note_peak(0);
    running_.push_back(run);
    return "";
  }

  void end_one(std::mt19937& chance) {
    // A variant cannot end before its reference and its oracle.
    const bool any =
        std::ranges::all_of(running_, [&](size_t run) { return plan_.runs[run].reference.has_value(); });
    const auto place = running_.begin() + static_cast<ptrdiff_t>(any ? chance() % running_.size() : 0);
    const size_t run = *place;
    running_.erase(place);
    budget_.settle(run, kept_[run] + kPlayedSize.figures, budget_.uses_scratch(run),
                   kept_[run] == tensors_of(run));
    if (plan_.runs[run].role == Role::reference) budget_.learn(run, kPlayedSize);
    const size_t number = budget_.group_of(run);
    const Budget::Group& group = budget_.groups()[number];
    if (++ended_[number] < group.yardsticks.size() + group.variants.size()) return;
    int64_t wanted = 0;
    for (const size_t variant : group.variants) wanted += kept_[variant];
    for (const size_t yardstick : group.yardsticks) {
      const int64_t copy = kPlayedSize.figures + (std::min(wanted, kPlayedSize.tensors) *
                                                  tensors_of(yardstick) / kPlayedSize.tensors);
      if (copy != bytes_[yardstick]) note_peak(copy);
      bytes_[yardstick] = copy;
      budget_.settle(yardstick, copy, false, false);
    }
    budget_.release(number);
  }

  Plan plan_;
  Budget budget_;
  std::vector<int64_t> bytes_;
  std::vector<int64_t> kept_;
  std::vector<size_t> running_;
  std::map<size_t, size_t> ended_;
  int64_t peak_ = 0;
};

// Four references with their oracles and four variants each: 28 times 100 kB, and the figures.
void expect_sweep_to_fit(const std::string& store, int64_t limit, bool has_scratch, std::mt19937& chance) {
  SCOPED_TRACE(store + " " + std::to_string(limit) + (has_scratch ? " with scratch" : ""));
  PlayedSweep sweep(store, {limit, has_scratch ? std::optional<int64_t>(310'000) : std::nullopt, true});
  const std::string refusal = sweep.play(chance);
  EXPECT_LE(sweep.peak(), limit);
  const int64_t working = has_scratch ? 0 : 300'000;
  const int64_t least = 24'000 + (store == "all" ? 2'800'000 : working);
  if (limit < least || limit > least + 10'000) {
    EXPECT_EQ(refusal.empty(), limit > least) << refusal;
  }
  if (limit > 2'900'000) {
    EXPECT_FALSE(sweep.is_lean());
  }
}

TEST(Budget, NeverOverflowsAndRefusesOnlyWhatCannotFit) {
  std::mt19937 chance(3);
  for (const std::string store : {"auto", "all", "failures", "none"}) {
    for (int64_t limit = 20'000; limit < 4'000'000; limit += limit / 4) {
      for (const bool has_scratch : {false, true}) expect_sweep_to_fit(store, limit, has_scratch, chance);
    }
  }
}

TEST(Budget, ReadsSizes) {
  EXPECT_EQ(parse_byte_size("512"), 512);
  EXPECT_EQ(parse_byte_size("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_byte_size("300k"), 300'000);
  EXPECT_EQ(parse_byte_size("2GiB"), int64_t{2} << 30);
  for (const char* bad : {"", "0", "-1G", "G", "1X", "1GG", "nan", "inf", "1e3", "99999999P"})
    EXPECT_EQ(parse_byte_size(bad), std::nullopt) << bad;
}

TEST(QuotaReader, AHostThatDoesNotSeeTheScratchFolderRefusesToStart) {
  const ScratchFolder folder;
  const RunPaths paths{folder.path()};
  begin_permits(paths, 1, folder.path() / "local/own/token");
  EXPECT_THAT(mistakes_of([&] { return QuotaReader(paths, 1, "n2"); }),
              testing::ElementsAre(testing::HasSubstr("n2 does not share the --scratch folder")));
  folder.write("local/own/token", "");
  add_permits(paths, 1, {{"c/x", {.keep = StorageQuota::Keep::none}}});
  EXPECT_EQ(QuotaReader(paths, 1, "n2").await("c/x").keep, StorageQuota::Keep::none);
}

}  // namespace
}  // namespace lockstep
