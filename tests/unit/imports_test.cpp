#include "results/imports.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "os/file_io.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class RecordedImports : public testing::Test {
 protected:
  RecordedImports() { make_folder(paths_.imports()); }

  void record(int launch, const std::string& file, bool is_modified = false) const {
    ImportRecorder(paths_.rank_imports(launch, 0)).add({{file, is_modified}});
  }
  std::vector<std::string> changed() const { return changed_imports(paths_, Plan()); }

  ScratchFolder folder_;
  RunPaths paths_{folder_.path()};
  std::string file_ = folder_.write("net.py", "old");
};

TEST_F(RecordedImports, AreComparedByContent) {
  record(1, file_);
  folder_.write("net.py", "old");
  EXPECT_THAT(changed(), IsEmpty());
  folder_.write("net.py", "new");
  EXPECT_THAT(changed(), ElementsAre(file_));
  std::filesystem::remove(file_);
  EXPECT_THAT(changed(), ElementsAre(file_));
}

TEST_F(RecordedImports, AFileThatChangedDuringTheRunMatchesNeitherVersion) {
  record(1, file_);
  record(2, folder_.write("net.py", "new"));
  EXPECT_THAT(changed(), ElementsAre(file_));
}

TEST_F(RecordedImports, AFileThatWasModifiedAfterItsImportHasChanged) {
  record(1, file_, true);
  EXPECT_THAT(changed(), ElementsAre(file_));
}

TEST_F(RecordedImports, AnUnfinishedLineOrNoRecordAtAllIsNoChange) {
  append_to_file(paths_.rank_imports(1, 0), "0123\t/some/fol");
  EXPECT_THAT(changed(), IsEmpty());
  std::filesystem::remove_all(paths_.imports());
  EXPECT_THAT(changed(), IsEmpty());
}

}  // namespace
}  // namespace lockstep
