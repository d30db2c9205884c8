#include "results/reference_cache.h"

#include <gtest/gtest.h>

#include "os/file_io.h"
#include "results/imports.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

class ReferenceCacheTest : public testing::Test {
 protected:
  ReferenceCache cache() const { return ReferenceCache({folder_.path() / "cache", 25'000}); }

  void store(const std::string& key, size_t bytes = 10'000, const Fingerprints& dependencies = {}) const {
    cache().store(key, dependencies, Outcome::ended(Outcome::End::finished, key),
                  folder_.write("stored.h5", std::string(bytes, key[0])));
  }

  bool has(const std::string& key, int64_t max_bytes = 1'000'000) const {
    const std::filesystem::path file = folder_.path() / "restored.h5";
    std::filesystem::remove(file);
    const std::optional<Outcome> outcome = cache().restore(key, file, max_bytes);
    EXPECT_EQ(exists(file), outcome.has_value());
    return outcome && outcome->reason == key && read_file(file) == std::string(10'000, key[0]);
  }

  std::filesystem::path file_of_entry(const std::string& name) const {
    return std::filesystem::directory_iterator(folder_.path() / "cache")->path() / name;
  }

  ScratchFolder folder_;
};

TEST_F(ReferenceCacheTest, RestoresOnlyTheSameKeyAndOnlyIfThereIsRoom) {
  store("a");
  EXPECT_TRUE(has("a"));
  EXPECT_FALSE(has("b"));
  EXPECT_FALSE(has("a", 9'999));
}

TEST_F(ReferenceCacheTest, DropsTheLeastRecentlyUsedAndNothingElse) {
  const std::filesystem::path foreign = folder_.write("cache/mine/notes.txt", std::string(50'000, 'x'));
  store("a");
  store("b");
  EXPECT_TRUE(has("a"));
  store("c");
  store("too large", 30'000);
  EXPECT_EQ(std::tuple(has("a"), has("b"), has("c"), has("too large")), std::tuple(true, false, true, false));
  EXPECT_TRUE(exists(foreign));
}

TEST_F(ReferenceCacheTest, NeverUsesADamagedEntry) {
  for (const char* name : {"entry.json", "activations.h5"}) {
    store("a");
    const std::string whole = read_file(file_of_entry(name));
    for (size_t place = 0; place < whole.size(); place += 1 + (whole.size() / 20)) {
      std::string flipped = whole;
      flipped[place] ^= 1;
      for (const std::string& damaged : {flipped, whole.substr(0, place)}) {
        std::ofstream(file_of_entry(name), std::ios::binary) << damaged;
        EXPECT_FALSE(has("a")) << name << " at " << place;
      }
    }
    std::filesystem::remove(file_of_entry(name));
    EXPECT_FALSE(has("a"));
  }
}

TEST_F(ReferenceCacheTest, NeverUsesAnEntryWhoseDependencyHasChanged) {
  const std::filesystem::path data = folder_.write("data/table.txt", "1");
  const std::vector<std::pair<std::string, std::function<void()>>> changes{
      {"read:" + data.string(), [&] { folder_.write("data/table.txt", "2"); }},
      {"listed:" + data.parent_path().string(), [&] { folder_.write("data/more.txt", ""); }},
      {folder_.path() / "shadow.py", [&] { folder_.write("shadow.py", ""); }},
      {"variable:CACHE_TEST_SCALE", [] { setenv("CACHE_TEST_SCALE", "", 1); }},
  };
  unsetenv("CACHE_TEST_SCALE");
  for (const auto& [name, change] : changes) {
    store("a", 10'000, {{name, dependency_fingerprint(name)}});
    EXPECT_TRUE(has("a")) << name;
    change();
    EXPECT_FALSE(has("a")) << name;
  }
}

}  // namespace
}  // namespace lockstep
