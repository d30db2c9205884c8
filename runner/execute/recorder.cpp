#include "execute/recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "cases/patch_precision.h"
#include "compare/holding.h"
#include "compare/inference.h"
#include "compare/measure.h"
#include "compare/tap_name.h"
#include "store/kept_file.h"

namespace lockstep {
namespace {

// What both kinds of recorder do with the file.
class FileRecorder : public Recorder {
 public:
  FileRecorder(const Case& own, const Run& run, const Permit& permit, const std::filesystem::path& run_folder)
      : file_(run, run_folder, permit), ranks_per_forward_(run.cell.layout.ranks() / run.cell.layout.dp) {
    if (const auto& python = own.model.python)
      aligner_.emplace(
          Aligner::Terms{run.cell, own.samples, own.presets.at(run.cell.preset).dims, python->placements});
  }

  void add_inputs(const Batch& sample) override {
    Json plain = Json::object();
    store_inputs(sample.samples.begin, sample.inputs, plain);
    file_.add_plain_inputs(sample.samples.begin, plain);
  }

 protected:
  KeptFile& file() { return file_; }

  // Null for a built-in family, whose layers declare all placements.
  Aligner* aligner() { return aligner_ ? &*aligner_ : nullptr; }

  // `place` is how a Python model's pieces are placed.
  template <typename Place>
  Aligned align(const std::vector<RankPiece>& pieces, const Place& place) {
    const TapPiece& piece = pieces.front().piece;
    if (pieces.size() != ranks_per_forward_)
      return {piece,
              {{}, fmt::format("only {} of {} ranks called this module", pieces.size(), ranks_per_forward_)}};
    return aligner_ ? place(*aligner_) : Aligned{piece, assemble(pieces)};
  }

  // Returns each sample's part.
  std::vector<SampleView> store_samples(const TapPiece& piece, const Version& version) {
    std::vector<SampleView> views;
    for (int64_t i = 0; i < piece.samples.size(); ++i) {
      views.emplace_back(version.whole, piece.placement, piece.samples.size(), i);
      file_.add({TensorKey::Kind::tap, piece.name, piece.samples.begin + i}, views.back().values());
    }
    return views;
  }

 private:
  void store_inputs(int64_t sample, const InputList& inputs, Json& plain) {
    for (const Input& input : inputs) {
      if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
        file_.add({TensorKey::Kind::input, input.name, sample}, tensor->values);
      } else if (const auto* items = std::get_if<InputList>(&input.value)) {
        store_inputs(sample, *items, plain);
      } else {
        plain[input.name] = std::get<Json>(input.value);
      }
    }
  }

  KeptFile file_;
  size_t ranks_per_forward_;
  std::optional<Aligner> aligner_;
};

// For a reference or an oracle.
class YardstickRecorder final : public FileRecorder {
 public:
  YardstickRecorder(const Case& own, const Run& run, const Permit& permit,
                    const std::filesystem::path& run_folder, PaddingFinder padding)
      : FileRecorder(own, run, permit, run_folder),
        is_reference_(run.role == Role::reference),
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
    const SampleView view = store_samples(piece, assembly.versions[0]).front();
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
    ActivationWriter& writer = file().seal(false);
    if (!padding_.found().empty()) writer.add_padding(to_json(padding_.found()));
    file().commit(order_, {});
    return Outcome::ended(Outcome::End::finished, "");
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

Comparison::Terms terms_for(const Case& test_case, const Run& run) {
  Check check = test_case.patches.at(run.cell.patch).check;
  if (run.repeats_reference) check.rule = Rule::bitwise;
  const Precisions precisions = precisions_of(test_case, run.cell);
  std::vector<std::string> compiled;
  for (const std::string& patch : {run.cell.patch, test_case.reference.patch})
    std::ranges::transform(test_case.patches.at(patch).compile, std::back_inserter(compiled),
                           &Located<std::string>::value);
  return {check,
          precisions.reference,
          test_case.samples,
          tap_globs_of(test_case),
          test_case.model.python || test_case.reference.model,
          precisions.variant,
          std::move(compiled)};
}

class VariantRecorder final : public FileRecorder {
 public:
  VariantRecorder(const Plan& plan, const Run& run, const Permit& permit,
                  const std::filesystem::path& run_folder, std::shared_ptr<StoredTaps> reference,
                  std::shared_ptr<StoredTaps> oracle)
      : FileRecorder(plan.case_of(run), run, permit, run_folder),
        reference_(std::move(reference)),
        oracle_(std::move(oracle)),
        comparison_(terms_for(plan.case_of(run), run), *reference_, oracle_.get()) {}

  void add_tap(const std::vector<RankPiece>& pieces) override {
    const auto [piece, assembly, later_terms] =
        align(pieces, [&](Aligner& python) { return python.infer(pieces, *reference_, comparison_); });
    const bool mapped = comparison_.add(piece, assembly);
    file().begin_tap(piece.name, may_diverge_first(piece, assembly));
    if (mapped) {
      store_samples(piece, assembly.versions[0]);
      holdings_.add(piece.name, Holding::of(piece, assembly, later_terms));
    }
    const bool may_be_unaligned = !assembly.inferred.empty() && comparison_.has_diverged(piece);
    if (mapped && assembly.versions.size() == 1 && !may_be_unaligned) return;
    for (const auto& [rank, own] : pieces)
      file().add({TensorKey::Kind::rank_piece, own.name, own.samples.begin, rank}, own.values);
  }

  Outcome finish() override {
    Outcome outcome = comparison_.finish();
    file().seal(outcome.divergence.has_value()).add_placements(holdings_.to_json());
    file().commit(comparison_.order(), comparison_.rows());
    return outcome;
  }

 private:
  // One under an inferred placement may yet be dismissed, so the first of a known placement counts too.
  bool may_diverge_first(const TapPiece& piece, const Assembly& assembly) {
    if (!comparison_.has_diverged(piece)) return false;
    const std::vector<std::string>& order = comparison_.order();
    const ptrdiff_t place = std::ranges::find(order, piece.name) - order.begin();
    if (place > (assembly.inferred.empty() ? first_known_ : first_)) return false;
    first_ = std::min(first_, place);
    if (assembly.inferred.empty()) first_known_ = place;
    return true;
  }

  // Places in the order of taps.
  ptrdiff_t first_ = PTRDIFF_MAX;
  ptrdiff_t first_known_ = PTRDIFF_MAX;
  std::shared_ptr<StoredTaps> reference_;
  std::shared_ptr<StoredTaps> oracle_;
  Comparison comparison_;
  HoldingTable holdings_;
};

}  // namespace

std::unique_ptr<Recorder> make_recorder(const Plan& plan, const Case& own, const Run& run,
                                        const Permit& permit, PaddingFinder padding,
                                        const std::filesystem::path& run_folder, StoredRuns& stored) {
  if (!run.reference)
    return std::make_unique<YardstickRecorder>(own, run, permit, run_folder, std::move(padding));
  // A file that is held open keeps its space after it is removed.
  StoredRuns once;
  StoredRuns& runs = permit.is_temporary ? once : stored;
  const auto open = [&](size_t index) { return runs.open(run_folder / plan.runs.at(index).file); };
  return std::make_unique<VariantRecorder>(plan, run, permit, run_folder, open(*run.reference),
                                           run.oracle ? open(*run.oracle) : nullptr);
}

}  // namespace lockstep
