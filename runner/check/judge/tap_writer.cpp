#include "judge/tap_writer.h"

#include <fmt/format.h>

#include "core/format.h"
#include "os/file_io.h"

namespace lockstep {

TapWriter::TapWriter(Target target, StorageQuota quota)
    : target_(std::move(target)),
      quota_(std::move(quota)),
      path_(quota_.scratch.empty() ? target_.file : quota_.scratch / target_.file.filename()),
      window_(quota_.keep, target_.layout) {
  if (!target_.file.empty()) start_file();
}

void TapWriter::start_file() {
  file_.emplace(path_, target_.run_id, std::string(name_of(target_.role)));
  for (const auto& [sample, arguments] : plain_inputs_) file_->add_plain_inputs(sample, arguments);
  written_ = 0;
}

void TapWriter::offer(std::function<void()> store, TapOrigin origin, bool is_output, bool may_be_first) {
  for (const auto& due : window_.offer(std::move(store), origin, is_output, may_be_first)) due();
}

void TapWriter::add_inputs(const Batch& sample) {
  const int64_t index = sample.samples.begin;
  plain_inputs_[index] = Json::object();
  add_input_list(index, sample.inputs);
  if (file_) file_->add_plain_inputs(index, plain_inputs_[index]);
}

void TapWriter::add_input_list(int64_t sample, const InputList& inputs) {
  for (const Input& input : inputs) {
    if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
      add({TensorKey::Kind::input, input.name, sample}, tensor->values);
    } else if (const auto* items = std::get_if<InputList>(&input.value)) {
      add_input_list(sample, *items);
    } else {
      plain_inputs_[sample][input.name] = std::get<Json>(input.value);
    }
  }
}

std::vector<SampleView> TapWriter::add_tap(const TapPiece& whole) {
  std::vector<SampleView> views;
  for (int64_t i = 0; i < whole.samples.size(); ++i) {
    views.emplace_back(whole.values, whole.placement, whole.samples.size(), i);
    add({TensorKey::Kind::tap, whole.name, whole.samples.begin + i}, views.back().values());
  }
  return views;
}

void TapWriter::add_rank_pieces(const std::vector<RankPiece>& pieces) {
  for (const auto& [rank, own] : pieces) {
    const TensorKey key{TensorKey::Kind::rank_piece, own.name, own.samples.begin, rank};
    if (rank_pieces_.insert(key).second) add(key, own.values);
  }
}

void TapWriter::add_warm_up_tap(const TapPiece& whole) {
  const Array values = SampleView(whole.values, whole.placement, 1, 0).values();
  if (file_ && reserve(values)) file_->add_warm_up_tap(whole.samples.begin, whole.name, values);
}

void TapWriter::add_weight(const std::string& name, const Array& values) {
  if (file_ && reserve(values)) file_->add_weight(name, values);
}

bool TapWriter::reserve(const Array& values) {
  const int64_t bytes = std::ssize(values.bytes()) + kTensorOverhead;
  if (bytes_ + bytes <= quota_.bytes) {
    bytes_ += bytes;
    return true;
  }
  if (!quota_.is_strict) return false;
  throw QuotaExceeded(
      fmt::format("{} cannot go on, as there is no room for its tensors: they take more than the {} that "
                  "is left; raise --max-bytes, give a larger disk or --scratch, or choose fewer `taps`",
                  target_.run_id, byte_size(static_cast<double>(quota_.bytes))));
}

void TapWriter::add(const TensorKey& key, const Array& values) {
  ++offered_;
  if (quota_.is_temporary && target_.role != Role::variant)
    digests_[key] = digest_of(values, target_.role == Role::reference && key.kind == TensorKey::Kind::tap);
  if (!file_ || quota_.keep == StorageQuota::Keep::none) return;
  if (key.kind == TensorKey::Kind::input && keeps_a_window(quota_.keep)) return;
  if (!reserve(values)) return;
  if (key.kind == TensorKey::Kind::input) {
    file_->add_input(key.sample, key.name, values);
  } else if (key.kind == TensorKey::Kind::tap) {
    file_->add_tap(key.sample, key.name, values);
  } else {
    file_->add_rank_piece(key.rank, key.sample, key.name, values);
  }
  ++written_;
}

ActivationWriter& TapWriter::finish(bool has_diverged) {
  const bool has_dropped_taps = window_.close();
  const bool is_for_failure =
      quota_.keep == StorageQuota::Keep::if_diverged || quota_.keep == StorageQuota::Keep::around_divergence;
  if (is_for_failure && !has_diverged && written_ > 0) start_file();
  ActivationWriter& file = file_.value();
  if (has_dropped_taps || written_ < offered_) file.mark_thinned();
  if (!digests_.empty()) file.add_digests(to_json(digests_));
  return file;
}

void TapWriter::commit(const std::vector<std::string>& tap_order, const std::vector<TapRow>& rows) {
  file_.value().commit(tap_order, rows);
  if (path_ == target_.file) return;
  std::filesystem::remove(target_.file);
  std::filesystem::create_symlink(path_, target_.file);
}

}  // namespace lockstep
