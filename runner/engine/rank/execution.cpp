#include "rank/execution.h"

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "core/progress_marker.h"
#include "inputs/warm_up.h"

namespace lockstep {
namespace {

// Takes no taps, but keeps meeting the ranks that do.
class MutedSink final : public TapSink {
 public:
  explicit MutedSink(TapSink* peers) : peers_(peers) {}

  bool wants(std::string_view /*tap*/) const override { return false; }
  void add(TapPiece /*piece*/) override {}
  void meet_peers() override {
    if (peers_ != nullptr) peers_->meet_peers();
  }

 private:
  TapSink* peers_;
};

}  // namespace

BatchShare share_of_batch(const Layout& layout, int rank, Range samples, bool has_backward) {
  const Range own = split_range(samples.size(), layout.batch_shards(), rank / layout.ranks_per_forward())
                        .shifted(samples.begin);
  if (own.size() > 0 || (layout.degree("fsdp") == 1 && !has_backward)) return {own};
  return {{samples.begin, samples.begin + 1}, true};
}

std::unique_ptr<Subject> Model::load(RunGroup& group) const {
  note_module("loading");
  return backend->load({*test_case, cell, precision, group, gpus, reference_notes.get()});
}

Range Model::batch(int64_t index) const {
  return {index * cell.batch, std::min(test_case->samples, (index + 1) * cell.batch)};
}

Batch Model::single_sample(Subject& subject, int64_t sample) const {
  const Preset& preset = test_case->presets.at(cell.preset);
  if (!preset.input_function.empty()) return subject.own_inputs(sample);
  return make_batch(preset, cell.seed, precision, {sample, sample + 1});
}

OutputGradients Model::output_gradients(const BackwardNotes& reference, int rank, bool is_warm_up) const {
  return {aligner_for(*test_case, cell, is_warm_up ? warm_up_shift(*test_case) : 0).value(), reference,
          is_warm_up ? warm_up_seed(cell.seed) : cell.seed, precision.rounded, rank};
}

ForwardReport Model::forward(Subject& subject, int rank, Range samples, ForwardOptions options,
                             bool is_warm_up) const {
  const auto [own, is_filler] = share_of_batch(cell.layout, rank, samples, test_case->backward.has_value());
  if (own.size() == 0) return {};
  options.input_seed = is_warm_up ? warm_up_seed(cell.seed) : cell.seed;
  const int64_t shift = is_warm_up ? warm_up_shift(*test_case) : 0;
  const std::optional<Range> trim_to = cell.trim ? std::optional(samples.shifted(shift)) : std::nullopt;
  Batch inputs = make_batch(test_case->presets.at(cell.preset), *options.input_seed, precision,
                            own.shifted(shift), trim_to);
  inputs.samples = own;
  // A function may take a sample's prompt from a list, whatever the seed.
  const auto has_lengths = [](const Dim& dim) { return !dim.lengths.empty(); };
  if (is_warm_up && std::ranges::none_of(test_case->presets.at(cell.preset).dims, has_lengths)) {
    for (int64_t sample = own.begin; sample < own.end; ++sample)
      options.input_samples.push_back((sample + 1) % test_case->samples);
  }
  if (steps) {
    using Mode = StepOptions::Mode;
    const Mode mode = !is_variant && samples.size() == 1 ? Mode::same_call : Mode::nearest;
    options.steps = steps->options(patch().approximate ? Mode::free : mode, is_warm_up);
  }
  options.steps.is_warm_up = is_warm_up;
  // These are traced too, because a later request may use their values, but nothing is saved.
  if (options.trace.is_object() && (is_warm_up || is_filler)) options.trace["samples"] = Json::array();
  if (!is_filler) return subject.forward(inputs, options);
  MutedSink muted(options.taps);
  options.taps = &muted;
  options.backward.output_gradient = nullptr;
  ForwardReport report = subject.forward(inputs, options);
  return {.axes_used = std::move(report.axes_used),
          .parameters = std::move(report.parameters),
          .weights = std::move(report.weights)};
}

Json Execution::trace() const {
  if (interventions.trace.is_null() || (run().role != Role::reference && run().role != Role::variant))
    return {};
  Json request = interventions.trace;
  request["folder"] =
      trace_folder(recording.run_folder, recording.plan.case_of(run()).name, model.is_variant);
  request["is_control"] = model.is_variant && request["control"] == recording.plan.case_of(run()).name;
  return request;
}

bool on_any_rank(RunGroup& group, bool condition) {
  return std::ranges::count(group.share(condition ? "1" : ""), "1") > 0;
}

std::vector<Json> gather(RunGroup& group, const Json& own) {
  const std::vector<std::string> texts = group.share(own.dump());
  std::vector<Json> by_rank;
  for (size_t rank = 0; group.rank() == 0 && rank < texts.size(); ++rank)
    by_rank.push_back(Json::parse(texts[rank]));
  return by_rank;
}

Json from_first_rank(RunGroup& group, const std::function<Json()>& make) {
  return Json::parse(group.share(group.rank() == 0 ? make().dump() : "").front());
}

std::optional<std::string> try_on_all_ranks(RunGroup& group, const std::function<void()>& step) {
  try {
    step();
    group.share("");
    return std::nullopt;
  } catch (const PeerFailed& error) {
    return error.what();
  } catch (const SubjectFailed& error) {
    std::string reason = error.what();
    if (error.cause() == FailureCause::disk_full) throw;
    std::fprintf(stderr, "the run goes on without the step that failed: %s\n", reason.c_str());
    // Ranks that are stuck elsewhere can only be freed by ending the launch.
    if (!group.give_up(reason, std::chrono::seconds(120))) std::_Exit(EXIT_FAILURE);
    return reason;
  }
}

}  // namespace lockstep
