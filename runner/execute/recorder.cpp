#include "execute/recorder.h"

#include <fmt/format.h>

#include <map>
#include <set>
#include <stdexcept>

#include "compare/measure.h"
#include "compare/tap_name.h"
#include "store/activation_file.h"

namespace lockstep {
namespace {

const char* name_of(Role role) {
  if (role == Role::reference) return "reference";
  return role == Role::oracle ? "oracle" : "variant";
}

// What both kinds of recorder do with the file.
class FileRecorder : public Recorder {
 public:
  FileRecorder(const Run& run, const std::filesystem::path& run_folder)
      : file_(run_folder / run.file, run.id, name_of(run.role)),
        ranks_per_forward_(run.cell.layout.ranks() / run.cell.layout.dp) {}

  void add_inputs(const Batch& sample) override {
    Json plain = Json::object();
    store_inputs(sample.samples.begin, sample.inputs, plain);
    file_.add_plain_inputs(sample.samples.begin, plain);
  }

 protected:
  ActivationWriter& file() { return file_; }

  Assembly assemble_all(const std::vector<RankPiece>& pieces) const {
    if (pieces.size() == ranks_per_forward_) return assemble(pieces);
    return {{}, fmt::format("only {} of {} ranks called this module", pieces.size(), ranks_per_forward_)};
  }

  // Returns each sample's part.
  std::vector<SampleView> store_samples(const TapPiece& piece, const Version& version) {
    std::vector<SampleView> views;
    for (int64_t i = 0; i < piece.samples.size(); ++i) {
      views.emplace_back(version.whole, piece.placement, piece.samples.size(), i);
      file_.add_tap(piece.samples.begin + i, piece.name, views.back().values());
    }
    return views;
  }

 private:
  void store_inputs(int64_t sample, const InputList& inputs, Json& plain) {
    for (const Input& input : inputs) {
      if (const auto* tensor = std::get_if<InputTensor>(&input.value)) {
        file_.add_input(sample, input.name, tensor->values);
      } else if (const auto* items = std::get_if<InputList>(&input.value)) {
        store_inputs(sample, *items, plain);
      } else {
        plain[input.name] = std::get<Json>(input.value);
      }
    }
  }

  ActivationWriter file_;
  size_t ranks_per_forward_;
};

// For a reference or an oracle.
class YardstickRecorder final : public FileRecorder {
 public:
  YardstickRecorder(const Run& run, const std::filesystem::path& run_folder)
      : FileRecorder(run, run_folder), is_reference_(run.role == Role::reference) {}

  void add_tap(const std::vector<RankPiece>& pieces) override {
    const TapPiece& piece = pieces.front().piece;
    const Assembly assembly = assemble_all(pieces);
    if (assembly.versions.size() != 1) {
      throw std::runtime_error(
          fmt::format("its ranks disagree on '{}': {}", piece.name,
                      assembly.problem.empty() ? "the replicas differ" : assembly.problem));
    }
    if (seen_.insert(piece.name).second) order_.push_back(piece.name);
    for (const SampleView& view : store_samples(piece, assembly.versions[0])) {
      if (is_reference_ && is_output(piece.name)) watch_output(piece.name, view.real_part(view.values()));
    }
  }

  Outcome finish() override {
    if (is_reference_ && outputs_.empty()) throw std::runtime_error("it returned no tensor");
    for (const auto& [name, output] : outputs_) {
      // One number alone is neither constant nor varied.
      if (!output.varies && output.elements != 1) {
        throw std::runtime_error(
            fmt::format("'{}' is constant, so agreeing with it would prove nothing", name));
      }
    }
    file().commit(order_, {});
    return Outcome::ended(Outcome::End::finished, "");
  }

 private:
  struct Output {
    int64_t elements = 0;
    double first = 0;
    bool varies = false;
  };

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
  std::vector<std::string> order_;
  std::set<std::string> seen_;
  std::map<std::string, Output> outputs_;
};

Comparison::Terms terms_for(const Case& test_case, const Run& run) {
  Check check = test_case.patches.at(run.cell.patch).check;
  if (run.repeats_reference) check.rule = Rule::bitwise;
  return {check, run.cell.dtype, test_case.samples, test_case.taps.globs};
}

class VariantRecorder final : public FileRecorder {
 public:
  VariantRecorder(const Plan& plan, const Run& run, const std::filesystem::path& run_folder,
                  std::shared_ptr<StoredTaps> reference, std::shared_ptr<StoredTaps> oracle)
      : FileRecorder(run, run_folder),
        reference_(std::move(reference)),
        oracle_(std::move(oracle)),
        comparison_(terms_for(plan.case_of(run), run), *reference_, oracle_.get()) {}

  void add_tap(const std::vector<RankPiece>& pieces) override {
    const TapPiece& piece = pieces.front().piece;
    const Assembly assembly = assemble_all(pieces);
    const bool mapped = comparison_.add(piece, assembly);
    if (mapped) store_samples(piece, assembly.versions[0]);
    if (mapped && assembly.versions.size() == 1) return;
    for (const auto& [rank, own] : pieces)
      file().add_rank_piece(rank, own.samples.begin, own.name, own.values);
  }

  Outcome finish() override {
    Outcome outcome = comparison_.finish();
    file().commit(comparison_.order(), comparison_.rows());
    return outcome;
  }

 private:
  std::shared_ptr<StoredTaps> reference_;
  std::shared_ptr<StoredTaps> oracle_;
  Comparison comparison_;
};

}  // namespace

std::unique_ptr<Recorder> make_recorder(const Plan& plan, const Run& run,
                                        const std::filesystem::path& run_folder, StoredRuns& stored) {
  if (!run.reference) return std::make_unique<YardstickRecorder>(run, run_folder);
  const auto open = [&](size_t index) { return stored.open(run_folder / plan.runs.at(index).file); };
  return std::make_unique<VariantRecorder>(plan, run, run_folder, open(*run.reference),
                                           run.oracle ? open(*run.oracle) : nullptr);
}

}  // namespace lockstep
