#include "align/pending_taps.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "align/reference_calls.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

size_t bytes_of(const std::vector<RankPiece>& pieces) {
  size_t bytes = 0;
  for (const RankPiece& each : pieces) bytes += each.piece.values.size() * size_of(each.piece.values.dtype());
  return bytes;
}

[[noreturn]] void throw_file_failed() {
  throw std::system_error(errno, std::generic_category(), "the temporary file of waiting taps");
}

}  // namespace

PendingTaps::Key PendingTaps::key_of(const TapPiece& piece) {
  return {piece.samples.begin, piece.samples.end, first_call_of(piece.name)};
}

void PendingTaps::add(const std::vector<RankPiece>& pieces) {
  const TapPiece& first = pieces.front().piece;
  Module& module = modules_[key_of(first)];
  Tap*& tap = module.calls[TapKey::parse(first.name).call];
  if (tap == nullptr) tap = &taps_.emplace_back();
  if (tap->pieces.empty() || !tap->offsets.empty()) {
    tap->pieces = load(*tap);
    tap->offsets.clear();
    bytes_in_memory_ += bytes_of(tap->pieces);
    in_memory_.push_back(tap);
  }
  tap->is_settled = false;
  tap->pieces.insert(tap->pieces.end(), pieces.begin(), pieces.end());
  std::ranges::stable_sort(tap->pieces, {}, &RankPiece::rank);
  module.bytes += bytes_of(pieces);
  bytes_in_memory_ += bytes_of(pieces);
}

std::vector<RankPiece> PendingTaps::load(const Tap& tap) const {
  std::vector<RankPiece> pieces = tap.pieces;
  for (size_t i = 0; i < tap.offsets.size(); ++i) {
    Array& values = pieces[i].piece.values;
    values = Array(values.dtype(), values.shape());
    if (!transfer_all(pread, file_, values.bytes(), tap.offsets[i])) throw_file_failed();
  }
  return pieces;
}

void PendingTaps::write(Tap& tap) {
  if (file_.get() < 0) {
    std::string name =
        (folder_.empty() ? std::filesystem::temp_directory_path() : folder_) / "waiting-taps-XXXXXX";
    file_ = FileDescriptor(mkostemp(name.data(), O_CLOEXEC));
    if (file_.get() < 0) throw std::system_error(errno, std::generic_category(), name);
    unlink(name.c_str());
  }
  for (auto& [rank, piece] : tap.pieces) {
    if (!transfer_all(pwrite, file_, piece.values.bytes(), file_size_)) throw_file_failed();
    tap.offsets.push_back(file_size_);
    file_size_ += std::ssize(piece.values.bytes());
    piece.values = Array(piece.values.dtype(), piece.values.shape(), nullptr);
  }
}

void PendingTaps::release_oldest() {
  Tap& tap = *in_memory_.front();
  in_memory_.pop_front();
  bytes_in_memory_ -= bytes_of(tap.pieces);
  if (!tap.is_settled) {
    write(tap);
    return;
  }
  Module& module = module_of(tap);
  module.bytes -= bytes_of(tap.pieces);
  module.bytes_tried = 0;
  module.calls.erase(TapKey::parse(tap.first().name).call);
  tap.pieces.clear();
}

void PendingTaps::clear() { *this = PendingTaps(folder_); }

}  // namespace lockstep
