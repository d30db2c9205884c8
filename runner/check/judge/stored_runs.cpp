#include "judge/stored_runs.h"

#include <fcntl.h>
#include <sys/stat.h>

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
  StoredFile(const std::filesystem::path& file, std::shared_ptr<StoredRuns::Verified> verified)
      : verified_(std::move(verified)),
        reader_(file),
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

  std::optional<Array> mapped_tap(int64_t sample, const std::string& name, bool verifies) override {
    const auto found = directory_.find({sample, name});
    if (found == directory_.end()) return reader_.tap(sample, name);
    try {
      const auto& [offset, digest] = found->second;
      return verifies ? verified_once(found->second, false)
                      : read_unverified_at(bytes_, offset, digest, false);
    } catch (const std::runtime_error& error) {
      throw ShardUnreadable(error.what());
    }
  }

 private:
  // A checksum costs about as much as a comparison, and each variant reads each tap, often several times.
  Array verified_once(const TapLocation& location, bool reads_all) const {
    struct stat now{};
    const bool is_known = fstat(bytes_.get(), &now) == 0;
    const decltype(verified_->file) state{static_cast<int64_t>(now.st_dev), static_cast<int64_t>(now.st_ino),
                                          now.st_size, now.st_ctim.tv_sec, now.st_ctim.tv_nsec};
    if (!is_known || state != verified_->file) *verified_ = {state};
    if (verified_->offsets.contains(location.offset))
      return read_unverified_at(bytes_, location.offset, location.digest, reads_all);
    Array values = read_tensor_at(bytes_, location.offset, location.digest);
    verified_->offsets.insert(location.offset);
    return values;
  }

  std::optional<Array> read(int64_t sample, const std::string& name) const {
    const auto found = directory_.find({sample, name});
    if (found == directory_.end()) return reader_.tap(sample, name);
    try {
      return verified_once(found->second, true);
    } catch (const std::runtime_error&) {
      // h5repack may have moved the dataset. If it is damaged instead, the reader reports that.
      return reader_.tap(sample, name);
    }
  }

  std::shared_ptr<StoredRuns::Verified> verified_;
  ActivationReader reader_;
  TapDirectory directory_;
  FileDescriptor bytes_;
  PaddingMap padding_;
  RunNotes notes_;
  std::map<std::pair<int64_t, std::string>, Array> kept_;
  size_t kept_bytes_ = 0;
};

template <typename Value, typename Make>
Value recent_or_new(std::list<std::pair<std::filesystem::path, Value>>& recent,
                    const std::filesystem::path& file, const Make& make) {
  const auto found = std::ranges::find_if(recent, [&](const auto& entry) { return entry.first == file; });
  if (found != recent.end()) {
    recent.splice(recent.begin(), recent, found);
  } else {
    recent.emplace_front(file, make());
    if (recent.size() > kFilesKept) recent.pop_back();
  }
  return recent.front().second;
}

}  // namespace

std::shared_ptr<StoredTaps> StoredRuns::open(const std::filesystem::path& file, bool is_temporary) {
  const auto open_anew = [&]() -> std::shared_ptr<StoredTaps> {
    return std::make_shared<StoredFile>(
        file, recent_or_new(verified_, file, [] { return std::make_shared<Verified>(); }));
  };
  return is_temporary ? open_anew() : recent_or_new(kept_, file, open_anew);
}

}  // namespace lockstep
