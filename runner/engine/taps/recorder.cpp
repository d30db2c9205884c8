#include "taps/recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "cases/tap_name.h"
#include "compare/inference.h"
#include "compare/measure.h"
#include "judge/tap_file.h"
#include "judge/variant_judge.h"
#include "judge/window.h"
#include "taps/distributed_recorder.h"

namespace lockstep {
namespace {

// On the other ranks of a run whose taps all go to rank 0.
class ForwardingRecorder : public Recorder {
 public:
  explicit ForwardingRecorder(RunGroup& team) : team_(team) {}

  void add_inputs(const Batch& /*sample*/) override {}
  void add_taps(std::vector<AnnouncedTap> taps) final {
    deliver_to_first(team_, taps, [&](size_t /*index*/, const auto& pieces) { add_tap(pieces); });
  }
  Outcome finish() override { return Outcome::ended(Outcome::End::finished, ""); }
  void commit() override {}
  virtual void add_tap(const std::vector<RankPiece>& /*pieces*/) {}

 private:
  RunGroup& team_;
};

// On rank 0 of such a run.
class FileRecorder : public ForwardingRecorder {
 public:
  explicit FileRecorder(const Recording& recording)
      : ForwardingRecorder(recording.team),
        file_(recording.run, recording.run_folder, recording.permit),
        layout_(recording.run.cell.layout) {
    const Case& own = recording.own;
    const Cell& cell = recording.run.cell;
    if (const auto& python = own.model.python)
      aligner_.emplace(
          Aligner::Terms{cell, own.samples, own.presets.at(cell.preset).dims, python->placements});
  }

  void add_inputs(const Batch& sample) override { store_inputs(file_, sample); }

 protected:
  KeptFile& file() { return file_; }

  // Null for a built-in family, whose layers declare all placements.
  Aligner* aligner() { return aligner_ ? &*aligner_ : nullptr; }

  // `place` is how a Python model's pieces are placed.
  template <typename Place>
  Aligned align(const std::vector<RankPiece>& pieces, const Place& place) {
    if (aligner_ && std::ssize(pieces) == layout_.ranks_per_forward()) return place(*aligner_);
    return {pieces.front().piece, assemble_forward(pieces, layout_)};
  }

 private:
  KeptFile file_;
  const Layout& layout_;
  std::optional<Aligner> aligner_;
};

// For a reference or an oracle.
class YardstickRecorder final : public FileRecorder {
 public:
  YardstickRecorder(const Recording& recording, PaddingFinder padding)
      : FileRecorder(recording),
        is_reference_(recording.run.role == Role::reference),
        padding_(std::move(padding)) {}

  void add_tap(const std::vector<RankPiece>& pieces) override {
    const auto [piece, assembly, later_terms] =
        align(pieces, [&](const Aligner& python) { return python.as_declared(pieces); });
    if (assembly.versions.size() != 1) {
      // With no reference of its own to infer from, it can only leave the tap out.
      if (aligner() != nullptr && !is_output(piece.name)) return;
      throw std::runtime_error(
          fmt::format("its ranks disagree on '{}': {}", piece.name,
                      assembly.problem.empty() ? "the replicas differ" : assembly.problem));
    }
    if (seen_.insert(piece.name).second) order_.push_back(piece.name);
    const SampleView view = store_samples(file(), piece, assembly.versions[0].whole).front();
    padding_.add_whole(piece.samples.begin, piece.name, view.values());
    if (!is_reference_ || !is_output(piece.name)) return;
    unwatched_.push_back({piece.name, piece.samples, piece.placement, assembly.versions[0].whole});
    // Where its padding lies may come out only with a later sample.
    if (!padding_.awaits(piece.name)) watch_outputs(piece.name);
  }

  Outcome finish() override {
    while (!unwatched_.empty()) watch_outputs(std::string(unwatched_.front().name));
    if (is_reference_ && outputs_.empty()) throw std::runtime_error("it returned no tensor");
    for (const auto& [name, output] : outputs_) {
      // One number alone is neither constant nor varied.
      if (!output.varies && output.elements != 1) {
        throw std::runtime_error(
            fmt::format("'{}' is constant, so agreeing with it would prove nothing", name));
      }
    }
    return Outcome::ended(Outcome::End::finished, "");
  }

  void commit() override {
    ActivationWriter& writer = file().seal(false);
    if (!padding_.found().empty()) writer.add_padding(to_json(padding_.found()));
    file().commit(order_, {});
  }

 private:
  struct Output {
    int64_t elements = 0;
    double first = 0;
    bool varies = false;
  };

  void watch_outputs(const std::string& name) {
    for (TapPiece& whole : unwatched_) {
      if (whole.name != name) continue;
      if (const Aligner* python = aligner())
        whole.placement.padded = python->padded_axes_of(whole, whole.values.shape(), padding_.found());
      const SampleView view(whole.values, whole.placement, 1, 0);
      watch_output(name, view.real_part(view.values()));
    }
    std::erase_if(unwatched_, [&](const TapPiece& whole) { return whole.name == name; });
  }

  void watch_output(const std::string& name, const Array& values) {
    const Summary summary = summarise(values);
    if (summary.not_finite > 0) {
      throw std::runtime_error(
          fmt::format("'{}' has {} values that are NaN or infinite", name, summary.not_finite));
    }
    Output& output = outputs_[name];
    if (values.size() == 0) return;
    if (output.elements == 0) output.first = summary.min;
    output.elements += values.size();
    output.varies = output.varies || summary.min != output.first || summary.max != output.first;
  }

  bool is_reference_;
  PaddingFinder padding_;
  std::vector<TapPiece> unwatched_;
  std::vector<std::string> order_;
  std::set<std::string> seen_;
  std::map<std::string, Output> outputs_;
};

class VariantRecorder final : public FileRecorder {
 public:
  explicit VariantRecorder(const Recording& recording)
      : FileRecorder(recording),
        judge_(recording.plan, recording.run, recording.run_folder, recording.stored,
               recording.permit.is_temporary),
        window_(recording.permit.keep, recording.run.cell.layout) {}

  void add_tap(const std::vector<RankPiece>& pieces) override {
    Comparison& comparison = judge_.comparison();
    const auto [piece, assembly, later_terms] =
        align(pieces, [&](Aligner& python) { return python.infer(pieces, judge_.reference(), comparison); });
    const bool mapped = comparison.add(piece, assembly);
    const bool is_inferred = !assembly.inferred.empty();
    Storable tap;
    if (mapped) {
      tap.whole = TapPiece{piece.name, piece.samples, piece.placement, assembly.versions[0].whole};
      holdings_.add(piece.name, Holding::of(piece, assembly, later_terms));
    }
    const bool may_be_unaligned = is_inferred && comparison.has_diverged(piece.name, piece.samples);
    if (!mapped || assembly.versions.size() != 1 || may_be_unaligned) tap.pieces = pieces;

    const bool may_be_first = judge_.may_diverge_first(piece.name, piece.samples, is_inferred);
    const TapOrigin origin{pieces.front().rank, piece.samples.begin};
    for (const Storable& each : window_.offer(std::move(tap), origin, is_output(piece.name), may_be_first)) {
      if (each.whole) store_samples(file(), *each.whole, each.whole->values);
      store_rank_pieces(file(), each.pieces);
    }
  }

  Outcome finish() override {
    if (window_.close()) file().note_left_out();
    Outcome outcome = judge_.comparison().finish();
    has_diverged_ = outcome.divergence.has_value();
    return outcome;
  }

  void commit() override { commit_variant(file(), judge_.comparison(), holdings_, has_diverged_); }

 private:
  struct Storable {
    std::optional<TapPiece> whole;
    std::vector<RankPiece> pieces;
  };

  VariantJudge judge_;
  Window<Storable> window_;
  HoldingTable holdings_;
  bool has_diverged_ = false;
};

}  // namespace

std::unique_ptr<Recorder> make_recorder(const Recording& recording, PaddingFinder padding) {
  const bool is_variant = recording.run.reference.has_value();
  // What is inferred for one of a Python model's taps carries over to the next, so one rank sees them all.
  if (is_variant && !recording.own.model.python && recording.team.size() > 1)
    return make_distributed_recorder(recording);
  if (recording.team.rank() > 0) return std::make_unique<ForwardingRecorder>(recording.team);
  if (is_variant) return std::make_unique<VariantRecorder>(recording);
  return std::make_unique<YardstickRecorder>(recording, std::move(padding));
}

Assembly assemble_forward(const std::vector<RankPiece>& pieces, const Layout& layout) {
  const int ranks = layout.ranks_per_forward();
  if (std::ssize(pieces) == ranks) return assemble(pieces);
  return {{}, fmt::format("only {} of {} ranks called this module", pieces.size(), ranks)};
}

}  // namespace lockstep
