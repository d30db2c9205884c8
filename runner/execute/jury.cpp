#include "execute/jury.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "compare/tap_name.h"
#include "core/whereabouts.h"
#include "execute/tap_file.h"
#include "execute/variant_judge.h"
#include "execute/window.h"

namespace lockstep {
namespace {

// The largest tap goes to the rank with the least to do, and so on. Rank 0 comes last, as it also stores.
std::vector<int> deal_taps(const std::vector<AnnouncedTap>& taps, int ranks) {
  constexpr size_t kCostOfAnyTap = 4096;
  std::vector<size_t> costs;
  costs.reserve(taps.size());
  for (const AnnouncedTap& tap : taps) costs.push_back(tap.bytes() + kCostOfAnyTap);
  std::vector<size_t> order(taps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t tap) { return costs[tap]; });

  // From the last rank to the first.
  std::vector<size_t> loads(ranks);
  std::vector<int> jurors(taps.size());
  for (const size_t tap : order) {
    const auto least = std::ranges::min_element(loads);
    *least += costs[tap];
    jurors[tap] = static_cast<int>(loads.end() - least) - 1;
  }
  return jurors;
}

// What the other ranks need to know of rank 0's permit.
Permit shared_permit(Team& team, const Permit& own) {
  const std::string first = team.share({static_cast<char>(own.keep), static_cast<char>(own.is_temporary)})[0];
  return {.keep = static_cast<Permit::Keep>(first.at(0)), .is_temporary = first.at(1) != 0};
}

// Every rank hears every finding, so all come to the same choice of what to store.
class Jury final : public Recorder {
 public:
  Jury(const Recording& recording, const Permit& shared)
      : team_(recording.team),
        layout_(recording.run.cell.layout),
        judge_(recording.plan, recording.run, recording.run_folder, recording.stored, shared.is_temporary),
        window_(shared.keep, layout_.dp),
        held_(team_.size()) {
    if (team_.rank() == 0) file_.emplace(recording.run, recording.run_folder, recording.permit);
  }

  void add_inputs(const Batch& sample) override { store_inputs(file(), sample); }

  // Taps wait until some rank holds as much as one whole tap. There is then about one for each rank.
  void add_taps(std::vector<AnnouncedTap> taps) override {
    for (AnnouncedTap& tap : taps) {
      for (const AnnouncedTap::Piece& piece : tap.pieces) held_[piece.rank] += piece.label.bytes();
      largest_ = std::max(largest_, tap.label().whole_bytes());
      waiting_.push_back(std::move(tap));
    }
    if (std::ranges::max(held_) >= std::max(kTapBudgetBytes, largest_)) sit();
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
    if (waiting_.empty()) return;
    std::vector<AnnouncedTap> taps = std::exchange(waiting_, {});
    std::ranges::fill(held_, 0);
    largest_ = 0;
    const std::vector<TapFinding> findings = hear(taps);

    std::vector<AnnouncedTap> due;
    std::vector<bool> are_mapped;
    for (size_t i = 0; i < taps.size(); ++i) {
      const PieceLabel& label = taps[i].label();
      const std::optional<Holding>& holding = findings[i].holding;
      if (file_ && holding) holdings_.add(label.name, *holding);
      const bool is_the_output = is_output(label.name);
      const bool may_be_first = judge_.may_diverge_first(label.name, label.samples, false);
      for (Judged& each :
           window_.offer({std::move(taps[i]), holding.has_value()}, is_the_output, may_be_first)) {
        due.push_back(std::move(each.tap));
        are_mapped.push_back(each.is_mapped);
      }
    }
    deliver_to_first(team_, due, [&](size_t i, const auto& pieces) { store(pieces, are_mapped[i]); });
  }

  // Judges this rank's share of the taps, and returns the findings on all of them.
  std::vector<TapFinding> hear(const std::vector<AnnouncedTap>& taps) {
    Comparison& comparison = judge_.comparison();
    for (const AnnouncedTap& tap : taps) comparison.place_of(tap.label().name);
    const std::vector<int> jurors = deal_taps(taps, team_.size());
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

  Team& team_;
  const Layout& layout_;
  VariantJudge judge_;
  Window<Judged> window_;
  std::vector<AnnouncedTap> waiting_;
  // Of those: the bytes on each rank, and the largest tap's.
  std::vector<size_t> held_;
  size_t largest_ = 0;
  // The rest is rank 0's.
  std::optional<KeptFile> file_;
  HoldingTable holdings_;
  bool has_diverged_ = false;
};

}  // namespace

std::unique_ptr<Recorder> make_jury(const Recording& recording) {
  return std::make_unique<Jury>(recording, shared_permit(recording.team, recording.permit));
}

}  // namespace lockstep
