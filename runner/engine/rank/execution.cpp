#include "rank/execution.h"

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "core/progress_marker.h"
#include "inputs/warm_up.h"

namespace lockstep {

std::unique_ptr<Subject> Model::load(RunGroup& group) const {
  note_module("loading");
  return backend->load({*test_case, cell, precision, group, gpus});
}

Range Model::batch(int64_t index) const {
  return {index * cell.batch, std::min(test_case->samples, (index + 1) * cell.batch)};
}

Batch Model::single_sample(Subject& subject, int64_t sample) const {
  const Preset& preset = test_case->presets.at(cell.preset);
  if (!preset.input_function.empty()) return subject.own_inputs(sample);
  return make_batch(preset, cell.seed, precision, {sample, sample + 1});
}

ForwardReport Model::forward(Subject& subject, int rank, Range samples, ForwardOptions options,
                             bool is_warm_up) const {
  const Layout& layout = cell.layout;
  const Range own = split_range(samples.size(), layout.batch_shards(), rank / layout.ranks_per_forward())
                        .shifted(samples.begin);
  // A short last batch can leave a dp rank without a sample.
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
  return subject.forward(inputs, options);
}

bool on_any_rank(RunGroup& group, bool condition) {
  return std::ranges::count(group.share(condition ? "1" : ""), "1") > 0;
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
