#include "taps/distributed_recorder.h"

#include <optional>
#include <utility>

#include "cases/tap_name.h"
#include "core/progress_marker.h"
#include "judge/tap_file.h"
#include "judge/variant_judge.h"
#include "judge/window.h"
#include "taps/tap_queue.h"

namespace lockstep {
namespace {

// What the other ranks need to know of rank 0's permit.
StorageQuota shared_permit(RunGroup& team, const StorageQuota& own) {
  const std::string first = team.share({static_cast<char>(own.keep), static_cast<char>(own.is_temporary)})[0];
  return {.keep = static_cast<StorageQuota::Keep>(first.at(0)), .is_temporary = first.at(1) != 0};
}

// Every rank hears every finding, so all come to the same choice of what to store.
class DistributedRecorder final : public Recorder {
 public:
  DistributedRecorder(const Recording& recording, const StorageQuota& shared)
      : team_(recording.team),
        layout_(recording.run.cell.layout),
        judge_(recording.plan, recording.run, recording.run_folder, recording.stored, shared.is_temporary),
        window_(shared.keep, layout_),
        docket_(team_.size()) {
    if (team_.rank() == 0) file_.emplace(recording.run, recording.run_folder, recording.permit);
  }

  void add_inputs(const Batch& sample) override { store_inputs(file(), sample); }

  void add_taps(std::vector<AnnouncedTap> taps) override {
    docket_.add(std::move(taps));
    if (docket_.is_full()) sit();
  }

  Outcome finish() override {
    sit();
    const bool has_left_out = window_.close();
    if (!file_) return Outcome::ended(Outcome::End::finished, "");
    if (has_left_out) file_->note_left_out();
    Outcome outcome = judge_.comparison().finish();
    has_diverged_ = outcome.divergence.has_value();
    return outcome;
  }

  void commit() override { commit_variant(file(), judge_.comparison(), holdings_, has_diverged_); }

 private:
  struct Judged {
    AnnouncedTap tap;
    bool is_mapped = false;
  };

  KeptFile& file() {
    if (!file_) throw std::logic_error("only rank 0 has the run's file");
    return *file_;
  }

  void sit() {
    if (docket_.taps().empty()) return;
    const std::vector<TapFinding> findings = hear(docket_.taps(), docket_.jurors());
    std::vector<AnnouncedTap> taps = std::exchange(docket_, TapQueue(team_.size())).release();

    std::vector<AnnouncedTap> due;
    std::vector<bool> are_mapped;
    for (size_t i = 0; i < taps.size(); ++i) {
      const PieceLabel& label = taps[i].label();
      const std::optional<Holding>& holding = findings[i].holding;
      if (file_ && holding) holdings_.add(label.name, *holding);
      const TapOrigin origin{taps[i].pieces.front().rank, label.samples.begin};
      const bool is_the_output = is_output(label.name);
      const bool may_be_first = judge_.may_diverge_first(label.name, label.samples, false);
      for (Judged& each :
           window_.offer({std::move(taps[i]), holding.has_value()}, origin, is_the_output, may_be_first)) {
        due.push_back(std::move(each.tap));
        are_mapped.push_back(each.is_mapped);
      }
    }
    deliver_to_first(team_, due, [&](size_t i, const auto& pieces) { store(pieces, are_mapped[i]); });
  }

  // Judges this rank's share of the taps, and returns the findings on all of them.
  std::vector<TapFinding> hear(const std::vector<AnnouncedTap>& taps, const std::vector<int>& jurors) {
    Comparison& comparison = judge_.comparison();
    for (const AnnouncedTap& tap : taps) comparison.place_of(tap.label().name);
    std::vector<TapFinding> own;
    for (std::vector<RankPiece>& delivered : deliver(team_, taps, jurors)) {
      if (!delivered.empty()) own.push_back(judge(std::exchange(delivered, {})));
    }

    note_collective(kTapExchange);
    const std::vector<std::string> messages = team_.share(encode(std::move(own)));
    note_collective("");
    std::vector<TapFinding> findings(taps.size());
    for (int rank = 0; rank < team_.size(); ++rank) {
      std::vector<TapFinding> theirs = decode_findings(messages[rank]);
      for (size_t i = 0, next = 0; i < taps.size(); ++i) {
        if (jurors[i] != rank) continue;
        findings[i] = std::move(theirs.at(next++));
        if (rank != team_.rank()) comparison.enter(findings[i].rows);
      }
    }
    return findings;
  }

  TapFinding judge(const std::vector<RankPiece>& pieces) {
    const TapPiece& piece = pieces.front().piece;
    const Assembly assembly = assemble_forward(pieces, layout_);
    TapFinding finding{judge_.comparison().assess(piece, assembly)};
    judge_.comparison().enter(finding.rows);
    if (finding.rows.are_mapped) finding.holding = Holding::of(piece, assembly, {});
    return finding;
  }

  void store(const std::vector<RankPiece>& pieces, bool is_mapped) {
    const Assembly assembly = is_mapped ? assemble(pieces) : Assembly();
    if (is_mapped) store_samples(file(), pieces.front().piece, assembly.versions.at(0).whole);
    if (assembly.versions.size() != 1) store_rank_pieces(file(), pieces);
  }

  RunGroup& team_;
  const Layout& layout_;
  VariantJudge judge_;
  Window<Judged> window_;
  TapQueue docket_;
  // The rest is rank 0's.
  std::optional<KeptFile> file_;
  HoldingTable holdings_;
  bool has_diverged_ = false;
};

}  // namespace

std::unique_ptr<Recorder> make_distributed_recorder(const Recording& recording) {
  return std::make_unique<DistributedRecorder>(recording, shared_permit(recording.team, recording.permit));
}

}  // namespace lockstep
