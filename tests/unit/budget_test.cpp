#include "launch/budget.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "unit/case_text.h"

namespace lockstep {
namespace {

constexpr SizeEstimate kSimulatedSize{SizeEstimate::Source::measured, 100'000, 8'000, 1'000};

// Simulates a sweep of a Python model, with as many runs at once as get a quota. It counts the bytes in the
// run folder independently of the budget.
class SimulatedSweep {
 public:
  SimulatedSweep(const std::string& store, DiskSpace room)
      : plan_(make_plan({load_text("model: {python: 'a:b'}\ninputs: {x: {shape: [batch]}}\nstore: " + store +
                                   "\nmatrix: {seed: [0, 1, 2, 3], batch: [1, 2, 3, 4]}")})),
        budget_(plan_, room),
        bytes_(plan_.runs.size()),
        kept_(plan_.runs.size()) {}

  // Returns the budget's error, if any.
  std::string simulate(std::mt19937& random) {
    for (const Budget::Group& group : budget_.groups()) {
      for (const auto* runs : {&group.references, &group.variants}) {
        for (const size_t run : *runs) {
          if (std::string error = start(run, random); !error.empty()) return error;
        }
      }
    }
    while (!running_.empty()) end_one(random);
    return "";
  }

  int64_t peak() const { return peak_; }
  bool is_pruning() const { return budget_.is_pruning(); }

 private:
  int64_t tensors_of(size_t run) const {
    return kSimulatedSize.tensors * (plan_.runs[run].role == Role::oracle ? 2 : 1);
  }
  void note_peak(int64_t more) { peak_ = std::max(peak_, std::reduce(bytes_.begin(), bytes_.end(), more)); }

  std::string start(size_t run, std::mt19937& random) {
    Budget::Decision decision = budget_.request(run);
    for (; !decision.quota && decision.error.empty(); decision = budget_.request(run)) {
      if (running_.empty()) throw std::logic_error("the budget waits, but no run is in flight");
      end_one(random);
    }
    if (!decision.quota) return decision.error;
    if (decision.quota->is_strict && decision.quota->bytes < tensors_of(run))
      return "there is no room for its tensors";
    kept_[run] = std::min(decision.quota->bytes, tensors_of(run));
    if (!budget_.uses_scratch(run)) bytes_[run] = kept_[run] + kSimulatedSize.metrics;
    note_peak(0);
    running_.push_back(run);
    return "";
  }

  void end_one(std::mt19937& random) {
    // A variant cannot end before its reference and its oracle.
    const bool any =
        std::ranges::all_of(running_, [&](size_t run) { return plan_.runs[run].reference.has_value(); });
    const auto place = running_.begin() + static_cast<ptrdiff_t>(any ? random() % running_.size() : 0);
    const size_t run = *place;
    running_.erase(place);
    budget_.record_end(run, kept_[run] + kSimulatedSize.metrics, budget_.uses_scratch(run),
                       kept_[run] == tensors_of(run));
    if (plan_.runs[run].role == Role::reference) budget_.record_size(run, kSimulatedSize);
    const size_t number = budget_.group_of(run);
    const Budget::Group& group = budget_.groups()[number];
    if (++ended_[number] < group.references.size() + group.variants.size()) return;
    int64_t wanted = 0;
    for (const size_t variant : group.variants) wanted += kept_[variant];
    for (const size_t reference : group.references) {
      const int64_t copy = kSimulatedSize.metrics + (std::min(wanted, kSimulatedSize.tensors) *
                                                     tensors_of(reference) / kSimulatedSize.tensors);
      if (copy != bytes_[reference]) note_peak(copy);
      bytes_[reference] = copy;
      budget_.record_end(reference, copy, false, false);
    }
    budget_.finalize(number);
  }

  Plan plan_;
  Budget budget_;
  std::vector<int64_t> bytes_;
  std::vector<int64_t> kept_;
  std::vector<size_t> running_;
  std::map<size_t, size_t> ended_;
  int64_t peak_ = 0;
};

// Four references with their oracles and four variants each: 28 times 100 kB, and the metrics.
void expect_sweep_to_fit(const std::string& store, int64_t limit, bool has_scratch, std::mt19937& random) {
  SCOPED_TRACE(store + " " + std::to_string(limit) + (has_scratch ? " with scratch" : ""));
  SimulatedSweep sweep(store, {limit, has_scratch ? std::optional<int64_t>(310'000) : std::nullopt, true});
  const std::string error = sweep.simulate(random);
  EXPECT_LE(sweep.peak(), limit);
  const int64_t working = has_scratch ? 0 : 300'000;
  const int64_t least = 24'000 + (store == "all" ? 2'800'000 : working);
  if (limit < least || limit > least + 10'000) {
    EXPECT_EQ(error.empty(), limit > least) << error;
  }
  if (limit > 2'900'000) {
    EXPECT_FALSE(sweep.is_pruning());
  }
}

TEST(Budget, NeverOverflowsAndRejectsOnlyWhatCannotFit) {
  std::mt19937 random(3);
  for (const std::string store : {"auto", "all", "failures", "none"}) {
    for (int64_t limit = 20'000; limit < 4'000'000; limit += limit / 4) {
      for (const bool has_scratch : {false, true}) expect_sweep_to_fit(store, limit, has_scratch, random);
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

TEST(QuotaReader, AHostThatDoesNotSeeTheScratchFolderFailsToStart) {
  const ScratchFolder folder;
  const RunPaths paths{folder.path()};
  create_quota_file(paths, 1, folder.path() / "local/own/token");
  EXPECT_THAT(errors_of([&] { return QuotaReader(paths, 1, "n2"); }),
              testing::ElementsAre(testing::HasSubstr("n2 does not share the --scratch folder")));
  folder.write("local/own/token", "");
  append_quotas(paths, 1, {{"c/x", {.keep = StorageQuota::Keep::none}}});
  EXPECT_EQ(QuotaReader(paths, 1, "n2").await("c/x").keep, StorageQuota::Keep::none);
}

}  // namespace
}  // namespace lockstep
