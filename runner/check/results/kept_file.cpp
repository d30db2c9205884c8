#include "results/kept_file.h"

#include <fmt/format.h>

#include <stdexcept>

#include "core/format.h"
#include "os/file_io.h"

namespace lockstep {

KeptFile::KeptFile(const Run& run, const std::filesystem::path& run_folder, StorageQuota permit)
    : run_(run),
      permit_(std::move(permit)),
      name_(run_folder / run.file),
      place_(permit_.scratch.empty() ? name_ : permit_.scratch / name_.filename()) {
  open();
}

void KeptFile::open() {
  const char* yardstick = run_.role == Role::reference ? "reference" : "oracle";
  writer_.reset();
  writer_.emplace(place_, run_.id, run_.role == Role::variant ? "variant" : yardstick);
  for (const auto& [sample, arguments] : plain_inputs_) writer_->add_plain_inputs(sample, arguments);
  written_ = 0;
}

void KeptFile::add_plain_inputs(int64_t sample, const Json& arguments) {
  plain_inputs_[sample] = arguments;
  writer_->add_plain_inputs(sample, arguments);
}

void KeptFile::add(const TensorKey& key, const Array& values) {
  ++offered_;
  if (permit_.is_temporary && run_.role != Role::variant)
    digests_[key] = digest_of(values, run_.role == Role::reference && key.kind == TensorKey::Kind::tap);
  if (permit_.keep == StorageQuota::Keep::none) return;
  if (key.kind != TensorKey::Kind::input || !keeps_a_window(permit_.keep)) write(key, values);
}

void KeptFile::write(const TensorKey& key, const Array& values) {
  const int64_t bytes = std::ssize(values.bytes()) + kTensorOverhead;
  if (bytes_ + bytes > permit_.bytes) {
    if (!permit_.is_strict) return;
    throw QuotaExceeded(
        fmt::format("{} cannot go on, as there is no room for its tensors: they take more than the {} that "
                    "is left; raise --max-bytes, give a larger "
                    "disk or --scratch, or choose fewer `taps`",
                    run_.id, byte_size(static_cast<double>(permit_.bytes))));
  }
  if (key.kind == TensorKey::Kind::input) {
    writer_->add_input(key.sample, key.name, values);
  } else if (key.kind == TensorKey::Kind::tap) {
    writer_->add_tap(key.sample, key.name, values);
  } else {
    writer_->add_rank_piece(key.rank, key.sample, key.name, values);
  }
  bytes_ += bytes;
  ++written_;
}

ActivationWriter& KeptFile::seal(bool has_diverged) {
  if (permit_.keep == StorageQuota::Keep::if_diverged && !has_diverged) open();
  if (written_ < offered_) writer_->mark_thinned();
  if (!digests_.empty()) writer_->add_digests(to_json(digests_));
  return *writer_;
}

void KeptFile::commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& figures) {
  writer_->commit(tap_order, figures);
  if (place_ == name_) return;
  std::filesystem::remove(name_);
  std::filesystem::create_symlink(place_, name_);
}

}  // namespace lockstep
