#include "store/kept_file.h"

#include <fmt/format.h>

#include <stdexcept>

#include "compare/tap_name.h"
#include "core/words.h"

namespace lockstep {

KeptFile::KeptFile(const Run& run, const std::filesystem::path& run_folder, Permit permit)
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

bool KeptFile::keeps_a_window() const {
  return permit_.keep == Permit::Keep::around_divergence || permit_.keep == Permit::Keep::output_and_around;
}

void KeptFile::add_plain_inputs(int64_t sample, const Json& arguments) {
  plain_inputs_[sample] = arguments;
  writer_->add_plain_inputs(sample, arguments);
}

void KeptFile::begin_tap(const std::string& name, bool may_be_first) {
  if (!keeps_a_window()) return;
  write_due();
  // Under dp, each tap comes once for each forward.
  const int around = kTapsAround * run_.cell.layout.dp;
  if (may_be_first) {
    due_ = std::exchange(recent_, {});
    taps_to_go_ = 1 + around;
  }
  keeps_this_tap_ = taps_to_go_ > 0 || (permit_.keep == Permit::Keep::output_and_around && is_output(name));
  if (taps_to_go_ > 0) --taps_to_go_;
  if (keeps_this_tap_) return;
  if (std::ssize(recent_) == around) recent_.pop_front();
  recent_.emplace_back();
}

void KeptFile::add(const TensorKey& key, const Array& values) {
  ++offered_;
  if (permit_.is_temporary && run_.role != Role::variant)
    digests_[key] = digest_of(values, run_.role == Role::reference && key.kind == TensorKey::Kind::tap);
  if (permit_.keep == Permit::Keep::none) return;
  if (!keeps_a_window() || keeps_this_tap_) {
    write(key, values);
  } else if (!recent_.empty()) {
    recent_.back().emplace_back(key, values);
  }
}

// The nearest to the divergence go first, in case the room runs out.
void KeptFile::write_due() {
  for (; !due_.empty(); due_.pop_back()) {
    for (const auto& [key, values] : due_.back()) write(key, values);
  }
}

void KeptFile::write(const TensorKey& key, const Array& values) {
  const int64_t bytes = std::ssize(values.bytes()) + kTensorOverhead;
  if (bytes_ + bytes > permit_.bytes) {
    if (!permit_.is_strict) return;
    throw std::runtime_error(fmt::format(
        "{} cannot go on, as {}: they take more than the {} that is left; raise --max-bytes, give a larger "
        "disk or --scratch, or choose fewer `taps`",
        run_.id, kOutOfRoom, byte_size(static_cast<double>(permit_.bytes))));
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
  write_due();
  if (permit_.keep == Permit::Keep::if_diverged && !has_diverged) open();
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
