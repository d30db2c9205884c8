#include "rank/reference_backward.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <numeric>
#include <stdexcept>

#include "cases/tap_name.h"
#include "pyworker/heartbeat.h"
#include "taps/jitter_sink.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// The order of the gradients over all backwards, which may each reach other modules.
class BackwardOrder {
 public:
  void merge(const std::vector<std::string>& names) {
    auto next = order_.begin();
    for (const std::string& name : names) {
      if (!places_.contains(name)) places_[name] = order_.insert(next, name);
      next = std::next(places_.at(name));
    }
  }
  void note_kept(const std::string& name) {
    kept_.insert(name);
    const std::string gradient = in_phase(Phase::gradient, name);
    if (!places_.contains(gradient)) places_[gradient] = order_.insert(order_.end(), gradient);
  }
  std::vector<std::string> of_kept_taps() const {
    std::vector<std::string> names;
    for (const Phase phase : {Phase::gradient, Phase::update}) {
      for (const std::string& name : order_) {
        if (kept_.contains(in_phase(phase, name))) names.push_back(in_phase(phase, name));
      }
    }
    return names;
  }

 private:
  std::list<std::string> order_;
  std::map<std::string, std::list<std::string>::iterator> places_;
  std::set<std::string> kept_;
};

class BackwardPass {
 public:
  BackwardPass(const ReferenceBackward& options, RunNotes& notes)
      : options_(options), model_(options.model), test_case_(*model_.test_case), notes_(notes) {}

  void run() {
    if (options_.keep_weight) choose_outputs_and_forwards();
    for (int64_t first = 0; first < test_case_.samples; first += options_.batch.size)
      run_batch({first, std::min(test_case_.samples, first + options_.batch.size)});
    notes_.backward.order = order_.of_kept_taps();
    if (!options_.keep_weight || has_signal_) return;
    if (test_case_.model.is_script()) {
      throw std::runtime_error(
          "the script has no gradient other than zero before its first optimiser step, or at its end; it "
          "must call backward(), and keep the gradients until then");
    }
    throw UnusableReference(
        FailureCause::constant,
        std::string("it has no gradient or update other than zero: ") +
            (test_case_.has_step()
                 ? "backward.step must call backward(), and a parameter or input must require it"
                 : "no output depends on a parameter or input that requires one"));
  }

 private:
  Subject& subject() {
    if (!subject_) {
      subject_ = model_.load(options_.group);
      options_.start_clock();
    }
    return *subject_;
  }

  ForwardOptions forward_options(TapSink& taps) const {
    ForwardOptions options{&taps};
    options.structure = notes_.structure;
    return options;
  }

  void choose_outputs_and_forwards() {
    BackwardNotes& notes = notes_.backward;
    const std::map<std::string, std::string> keys = notes_.keys();
    // An ignored output may differ by design, and its gradient would carry that into every parameter.
    std::erase_if(notes.outputs, [&](const auto& output) {
      return !test_case_.has_step() &&
             is_ignored(output.first, keys.contains(output.first) ? keys.at(output.first) : "");
    });
    const Range first =
        split_range(std::min(options_.batch.size, test_case_.samples), options_.batch.shards, 0);
    // Under another rule, the order of a sum may matter.
    const bool is_calibrated = std::ranges::all_of(
        test_case_.patches, [](const auto& entry) { return entry.second.check.rule == Rule::calibrated; });
    notes.sums_samples = first.size() == 1;
    if (notes.sums_samples || test_case_.has_step() || !is_calibrated) return;
    OutputGradients gradients = model_.output_gradients(notes, 0);
    Heartbeat heartbeat(options_.group);
    ForwardOptions options = forward_options(heartbeat);
    options.backward = backward_from(gradients, false);
    model_.forward(subject(), 0, first, options);
    notes.sums_samples = gradients.are_by_sample();
    // The oracle does not run this forward, so it must leave no state.
    subject_.reset();
  }

  bool is_ignored(const std::string& tap, const std::string& key = "") const {
    return std::ranges::any_of(test_case_.patches.at(kNoPatch).check.ignore,
                               [&](const std::string& glob) { return glob_matches_tap(glob, tap, key); });
  }

  // Anything would agree with a gradient that is NaN.
  void check_usable(const TapPiece& tap) {
    if (!options_.keep_weight || tap.values.size() == 0) return;
    const Summary summary = summarise(tap.values);
    has_signal_ |= summary.mean_abs > 0;
    if (summary.not_finite > 0 && !is_ignored(tap.name))
      throw UnusableReference(
          FailureCause::not_finite,
          fmt::format("'{}' has {} values that are NaN or infinite", tap.name, summary.not_finite));
  }

  void keep(const TapPiece& tap) {
    order_.note_kept(tap.name);
    options_.keep(tap);
  }

  void take(const TapPiece& tap) {
    if (is_forward(tap.name)) return;
    if (is_input_gradient(tap.name)) check_usable(tap);
    if (is_input_gradient(tap.name) && !tap.placement.sample_axis) {
      shared_inputs_[tap.name].push_back({0, tap});
    } else {
      keep(tap);
    }
  }

  ForwardReport forward(Range samples, bool accumulates) {
    TapExchange taps(options_.group, 1, test_case_.taps, [&](const std::vector<AnnouncedTap>& all) {
      const AnnouncedTap::Piece& piece = all.front().pieces.front();
      take({piece.label.name, piece.label.samples, piece.label.placement, piece.values});
    });
    taps.rename(test_case_.model.rename_taps);
    JitterSink jitter(taps, model_.cell.seed);
    ForwardOptions options = forward_options(options_.jitters ? static_cast<TapSink&>(jitter) : taps);
    if (options_.repeats_choices) {
      Heartbeat heartbeat(options_.group);
      ForwardOptions recording = forward_options(heartbeat);
      recording.choices = {{"action", "record"}};
      model_.forward(subject(), 0, samples, recording);
      options.choices = {{"action", "repeat"}};
    }
    OutputGradients gradients = model_.output_gradients(notes_.backward, 0);
    options.backward = backward_from(gradients, true);
    options.backward.accumulates = accumulates;
    options.trace = options_.trace;
    ForwardReport report = model_.forward(subject(), 0, samples, options);
    for (std::string& name : report.backward_order) name = renamed_tap(test_case_.model.rename_taps, name);
    order_.merge(report.backward_order);
    return report;
  }

  void run_batch(Range batch) {
    const int64_t forwards =
        notes_.backward.sums_samples ? batch.size() : std::min<int64_t>(options_.batch.shards, batch.size());
    ForwardReport report;
    for (int64_t i = 0; i < forwards; ++i)
      report = forward(split_range(batch.size(), forwards, i).shifted(batch.begin), i > 0);
    const Range first{batch.begin, batch.begin + 1};
    for (const auto& [name, terms] : std::exchange(shared_inputs_, {})) {
      std::vector<size_t> all(terms.size());
      std::iota(all.begin(), all.end(), 0);
      keep({name, first, {}, sum_of(terms, all)});
    }
    for (size_t i = 0; i < report.parameters.size(); ++i) keep_parameter(report.parameters[i], i, first);
    // An optimiser's state would carry over into the next batch.
    if (std::ranges::any_of(report.parameters, &ListedParameter::has_update)) subject_.reset();
  }

  void keep_parameter(const ListedParameter& listed, size_t index, Range first) {
    const Renames& renames = test_case_.model.rename_taps;
    const std::string name = renamed(renames, listed.names.at(0));
    for (const std::string& alias : listed.names)
      notes_.backward.parameters.emplace(renamed(renames, alias), name);
    if (!listed.has_gradient && !listed.has_update) return;
    const auto [weight, gradient, update] = subject().parameter(index);
    if (options_.keep_weight && notes_.backward.trained.insert(name).second)
      options_.keep_weight(name, weight);
    for (const auto& [phase, values] :
         {std::pair{Phase::gradient, gradient}, std::pair{Phase::update, update}}) {
      if (!values) continue;
      const TapPiece tap{in_phase(phase, name), first, {}, *values};
      check_usable(tap);
      keep(tap);
    }
  }

  const ReferenceBackward& options_;
  const Model& model_;
  const Case& test_case_;
  RunNotes& notes_;
  std::unique_ptr<Subject> subject_;
  BackwardOrder order_;
  std::map<std::string, std::vector<RankPiece>> shared_inputs_;
  bool has_signal_ = false;
};

}  // namespace

void ReferenceBackward::run(RunNotes& notes) const { BackwardPass(*this, notes).run(); }

}  // namespace lockstep
