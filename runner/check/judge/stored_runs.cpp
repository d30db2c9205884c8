#include "judge/stored_runs.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "store/activation_file.h"
#include "store/tap_directory.h"

namespace lockstep {
namespace {

constexpr size_t kFilesKept = 6;
constexpr size_t kBytesKeptPerFile = size_t{8} << 20U;

class StoredFile final : public StoredTaps {
 public:
  explicit StoredFile(const std::filesystem::path& file)
      : reader_(file),
        directory_(reader_.directory()),
        bytes_(open_file(file, O_RDONLY)),
        padding_(padding_from_json(reader_.padding())),
        notes_(RunNotes::from_json(reader_.notes())) {
    // Pruned taps would be mistaken for taps that the model lacks.
    if (reader_.is_thinned()) throw std::runtime_error(file.string() + " no longer has all its tensors");
  }

  const std::vector<std::string>& order() const override { return reader_.tap_order(); }
  const PaddingMap& padding() const override { return padding_; }
  const RunNotes& notes() const override { return notes_; }
  std::optional<Array> warm_up_tap(int64_t sample, const std::string& name) override {
    return reader_.warm_up_tap(sample, name);
  }
  std::optional<Array> weight(const std::string& name) const override { return reader_.weight(name); }

  std::optional<Array> tap(int64_t sample, const std::string& name) override {
    if (const auto found = kept_.find({sample, name}); found != kept_.end()) return found->second;
    std::optional<Array> values = read(sample, name);
    if (values && kept_bytes_ + values->bytes().size() <= kBytesKeptPerFile) {
      kept_bytes_ += values->bytes().size();
      kept_.emplace(std::pair{sample, name}, *values);
    }
    return values;
  }

 private:
  std::optional<Array> read(int64_t sample, const std::string& name) const {
    const auto found = directory_.find({sample, name});
    if (found == directory_.end()) return reader_.tap(sample, name);
    try {
      return read_tensor_at(bytes_, found->second.offset, found->second.digest);
    } catch (const std::runtime_error&) {
      // h5repack may have moved the dataset. If it is damaged instead, the reader reports that.
      return reader_.tap(sample, name);
    }
  }

  ActivationReader reader_;
  TapDirectory directory_;
  FileDescriptor bytes_;
  PaddingMap padding_;
  RunNotes notes_;
  std::map<std::pair<int64_t, std::string>, Array> kept_;
  size_t kept_bytes_ = 0;
};

}  // namespace

std::shared_ptr<StoredTaps> StoredRuns::open(const std::filesystem::path& file) {
  const auto found = std::ranges::find_if(kept_, [&](const auto& entry) { return entry.first == file; });
  if (found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
  } else {
    kept_.emplace_front(file, std::make_shared<StoredFile>(file));
    if (kept_.size() > kFilesKept) kept_.pop_back();
  }
  return kept_.front().second;
}

}  // namespace lockstep
