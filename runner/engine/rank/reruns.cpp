#include "rank/reruns.h"

#include <algorithm>
#include <cstdio>

#include "compare/measure.h"
#include "pyworker/heartbeat.h"
#include "rank/reference_backward.h"
#include "taps/jitter_sink.h"
#include "taps/parameter_exchange.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// One draw can move a single number, such as a loss, far less than is typical.
constexpr int64_t kJitterDraws = 4;

// Runs the reference in a group of one rank, and hands each tap to a function.
class ReferenceAlone {
 public:
  using Keep = std::function<void(const TapPiece&)>;

  ReferenceAlone(const Execution& execution, Model model)
      : model_(std::move(model)), group_(execution.alone()), subject_(model_.load(group_)) {}

  // With `jitter_seed`, the taps are jittered.
  ForwardReport forward(Range samples, bool is_warm_up, ForwardOptions options, const Keep& keep,
                        std::optional<int64_t> jitter_seed = std::nullopt) {
    TapExchange taps(group_, 1, keep ? model_.test_case->taps : kOnlyOutputs,
                     [&](const std::vector<AnnouncedTap>& all) {
                       const AnnouncedTap::Piece& piece = all.front().pieces.front();
                       if (keep) keep({piece.label.name, piece.label.samples, {}, piece.values});
                     });
    taps.rename(model_.test_case->model.rename_taps);
    JitterSink jitter(taps, jitter_seed.value_or(0));
    options.taps = jitter_seed ? static_cast<TapSink*>(&jitter) : &taps;
    return model_.forward(*subject_, 0, samples, options, is_warm_up);
  }

 private:
  Model model_;
  RunGroup& group_;
  std::unique_ptr<Subject> subject_;
};

Model in_float64(Model model) {
  model.precision = {DType::float32, true, true};
  return model;
}

// Runs the reference's backward in float64. Throws SubjectFailed if its gradients do not fit in memory.
void keep_gradients(const Execution& execution, RunNotes notes, MemoryTaps& kept) {
  constexpr size_t kMaxBytes = size_t{2} << 30U;
  size_t bytes = 0;
  const auto keep = [&](const TapPiece& tap) {
    if (!is_input_gradient(tap.name) && !notes.backward.trained.contains(in_phase(Phase::forward, tap.name)))
      return;
    bytes += tap.values.bytes().size();
    if (bytes > kMaxBytes) throw SubjectFailed("its gradients in float64 are too large to keep", false);
    for (int64_t i = 0; i < tap.samples.size(); ++i)
      kept.put(tap.samples.begin + i, tap.name,
               SampleView(tap.values, tap.placement, tap.samples.size(), i).values());
  };
  const Model model = in_float64(execution.reference);
  ReferenceBackward{model, execution.alone(),    execution.run().backward.value(), keep,
                    {},    execution.start_clock}
      .run(notes);
}

// Runs the reference in float64, with its backward if `tap` is from that.
void keep_reference(const Execution& execution, const std::string& tap, const RunNotes& notes,
                    MemoryTaps& kept) {
  // Beyond this, only the outputs and `tap` are kept.
  constexpr size_t kMaxBytesKept = size_t{1} << 30U;
  size_t bytes = 0;
  const auto keep = [&](const TapPiece& piece) {
    bytes += piece.values.bytes().size();
    if (bytes < kMaxBytesKept || piece.name == tap || is_output(piece.name))
      kept.put(piece.samples.begin, piece.name, piece.values);
  };
  ForwardOptions options;
  options.structure = notes.structure;
  {
    ReferenceAlone reference(execution, in_float64(execution.reference));
    for (int64_t sample = 0; sample < execution.model.test_case->samples; ++sample)
      reference.forward({sample, sample + 1}, false, options, keep);
  }
  if (!is_forward(tap)) keep_gradients(execution, notes, kept);
}

// Collective. State that leaks between requests is no rounding, so the requests must be the same as before.
void warm_up_as_before(const Model& variant, Subject& subject, RunGroup& group) {
  if (!variant.test_case->patches.at(variant.cell.patch).check.warm_up) return;
  Heartbeat heartbeat(group);
  variant.forward(subject, group.rank(), variant.batch(0), {&heartbeat}, true);
  heartbeat.finish();
}

}  // namespace

bool can_rerun_reference(const Execution& execution) {
  return execution.model.test_case->model.is_python() && execution.reference.test_case->model.is_python() &&
         execution.reference.cell.layout.ranks() == 1 && !execution.run().repeats_reference;
}

Judge::Sources rerun_on_batch(const Execution& execution, StoredTaps& stored,
                              const Judge::BatchRequest& request) {
  const auto& [samples, taps, is_warm_up, is_for_layout] = request;
  const auto plain = std::make_shared<MemoryTaps>(stored);
  const auto noisy = std::make_shared<MemoryTaps>(stored);
  const auto is_wanted = [&](const TapPiece& piece) {
    return taps.contains(piece.name) && piece.samples == samples;
  };
  const auto keep_furthest = [&](const TapPiece& piece) {
    const std::optional<Array> expected =
        is_wanted(piece) ? plain->tap(samples.begin, piece.name) : std::nullopt;
    if (!expected || expected->shape() != piece.values.shape()) return;
    const auto distance = [&](const Array& values) {
      return measure(*expected, values, std::nullopt, {}).relative_error;
    };
    const std::optional<Array> before = noisy->tap(samples.begin, piece.name);
    if (!before || distance(piece.values) > distance(*before))
      noisy->put(samples.begin, piece.name, piece.values);
  };
  const auto run = [&] {
    Model model = execution.reference;
    model.cell.trim = is_for_layout && execution.model.cell.trim;
    ReferenceAlone reference(execution, model);
    ForwardOptions options;
    options.structure = stored.notes().structure;
    options.choices = {{"action", "record"}};
    reference.forward(samples, is_warm_up, options, [&](const TapPiece& piece) {
      if (is_wanted(piece)) plain->put(samples.begin, piece.name, piece.values);
    });
    options.choices = {{"action", "repeat"}};
    for (int64_t draw = 0; execution.run().jitter && !is_for_layout && draw < kJitterDraws; ++draw)
      reference.forward(samples, is_warm_up, options, keep_furthest, draw);
  };
  return try_on_all_ranks(execution.alone(), run) ? Judge::Sources() : Judge::Sources{plain, nullptr, noisy};
}

RecordedChoices record_choices(const Execution& execution, const std::filesystem::path& folder,
                               bool with_warm_up) {
  RecordedChoices recorded;
  const auto run = [&] {
    ReferenceAlone reference(execution, execution.reference);
    const auto record = [&](Range samples, bool is_warm_up) {
      for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
        ForwardOptions options;
        options.choices = {{"action", "record"}};
        const ForwardReport report = reference.forward({sample, sample + 1}, is_warm_up, options, {});
        if (report.choices.empty()) return;
        recorded = {true, recorded.overflows || report.overflows};
        options.choices = {{"action", "repeat"}, {"folder", folder.string()}};
        for (int64_t draw = 0; draw < (report.has_few_scores ? kJitterDraws : 1); ++draw)
          reference.forward({sample, sample + 1}, is_warm_up, options, {}, execution.run().cell.seed ^ draw);
      }
    };
    record({0, execution.model.test_case->samples}, false);
    if (recorded.has_choices && with_warm_up) record(execution.model.batch(0), true);
  };
  return try_on_all_ranks(execution.alone(), run) ? RecordedChoices() : recorded;
}

std::optional<bool> agrees_in_float64(const Execution& execution, const std::string& tap,
                                      const RunNotes& notes) {
  RunGroup& group = execution.group();
  const Model variant = in_float64(execution.model);
  const Case& test_case = *variant.test_case;
  const std::shared_ptr<StoredTaps> stored =
      group.rank() == 0 ? execution.recording.open(execution.run().reference) : nullptr;
  const auto exact = stored ? std::make_shared<MemoryTaps>(*stored) : nullptr;
  ForwardOptions options;
  options.structure = notes.structure;
  const bool has_backward = !is_forward(tap);

  Outcome outcome;
  const auto run = [&] {
    if (exact) keep_reference(execution, tap, notes, *exact);
    group.share("");
    execution.start_clock();
    // With the reference as its own jitter, the limit is about one rounding in float32.
    TapWriter no_file({.layout = variant.cell.layout});
    Execution wide = execution;
    wide.reference = in_float64(execution.reference);
    std::optional<Judge> judge;
    if (exact) {
      Judge::Options judging = judge_options(test_case, variant.cell, false);
      judging.warm_up_samples = 0;
      judging.comparison.check.factor = 1;
      judging.may_change_layout = false;
      judge.emplace(
          std::move(judging), Judge::Sources{exact, nullptr, exact}, no_file,
          [&](const Judge::BatchRequest& request) { return rerun_on_batch(wide, *stored, request); });
    }
    TapExchange taps(group, variant.cell.layout.ranks_per_forward(), test_case.taps,
                     [&](const std::vector<AnnouncedTap>& all) {
                       deliver_to_first(group, all,
                                        [&](size_t /*index*/, const auto& pieces) { judge->add(pieces); });
                     });
    taps.pass_on_incomplete();
    options.taps = &taps;
    std::unique_ptr<Subject> subject = variant.load(group);
    warm_up_as_before(variant, *subject, group);
    std::optional<OutputGradients> gradients;
    if (has_backward)
      options.backward =
          backward_from(gradients.emplace(variant.output_gradients(notes.backward, group.rank())), true);
    for (int64_t i = 0; i < variant.batch_count(); ++i) {
      const ForwardReport report = variant.forward(*subject, group.rank(), variant.batch(i), options);
      taps.finish_batch();
      if (has_backward)
        compare_parameters(group, *subject, report.parameters, notes.backward, variant.batch(i),
                           judge ? &*judge : nullptr);
    }
    subject.reset();
    if (judge) outcome = judge->finish({});
  };
  if (try_on_all_ranks(group, run)) return std::nullopt;
  if (outcome.divergence) return outcome.divergence->is_rounding;
  // The gradients of modules were not kept, but the ones that decide all agree.
  if (has_backward) return outcome.untested.empty();
  return std::ranges::none_of(std::array{outcome.unaligned, outcome.missing, outcome.inconclusive},
                              [&](const auto& taps) { return std::ranges::count(taps, tap) > 0; });
}

}  // namespace lockstep
