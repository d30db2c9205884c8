#include "rank/step_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cases/patch_precision.h"
#include "cases/tap_name.h"
#include "compare/measure.h"
#include "compare/step_index.h"
#include "core/format.h"

namespace lockstep {
namespace {

// An input that passes must be replaced, in each of its rows. Otherwise it would bring noise into the step
// that the oracle lacks.
constexpr double kMargin = 3;

std::shared_ptr<StoredTaps> open_uncached(const Recording& recording, std::optional<size_t> run) {
  // A temporary file must not stay open, and only rank 0 knows whether it is one.
  StorageQuota temporary;
  temporary.is_temporary = true;
  return Recording{recording.plan,       recording.test_case, recording.run,  temporary,
                   recording.run_folder, recording.stored,    recording.group}
      .open(run);
}

}  // namespace

StepSource::StepSource(const Recording& recording)
    : reference_(open_uncached(recording, recording.run.reference)),
      check_(recording.test_case.patches.at(recording.run.cell.patch).check),
      reference_dtype_(precisions_of(recording.test_case, recording.run.cell).reference),
      variant_dtype_(precisions_of(recording.test_case, recording.run.cell).variant) {
  if (recording.run.role != Role::variant) return;
  const std::shared_ptr<StoredTaps> jitter = open_uncached(recording, recording.run.jitter);
  overwrites_ = jitter && jitter->notes().overwrites_steps;
  noisy_ = {jitter, overwrites_ ? nullptr : open_uncached(recording, recording.run.oracle)};
  std::erase(noisy_, nullptr);
}

StepOptions StepSource::options(StepOptions::Mode mode, bool is_warm_up) {
  return {mode, loop(),
          [=, this](int64_t sample, const std::string& tap) { return input(sample, tap, mode, is_warm_up); },
          overwrites_};
}

std::optional<StepOptions::Input> StepSource::input(int64_t sample, const std::string& tap,
                                                    StepOptions::Mode mode, bool is_warm_up) const {
  const auto read = [&](StoredTaps& run) {
    return is_warm_up ? run.warm_up_tap(sample, tap) : run.tap(sample, tap);
  };
  const std::optional<Array> values = read(*reference_);
  if (!values) return std::nullopt;
  // A timestep gathers no rounding errors, and the model may magnify a small fault in it.
  const Summary summary = summarise(*values);
  if (mode == StepOptions::Mode::free || epsilon_of(values->dtype()) == 0 || !(summary.min < summary.max))
    return {{*values}};
  if (mode == StepOptions::Mode::same_call) return {{*values, kMaxReplacedError}};
  if (check_.rule == Rule::bitwise ||
      std::ranges::any_of(check_.ignore, [&](const auto& glob) { return glob_matches_tap(glob, tap); }))
    return {{*values}};

  const Tolerance tolerance = tolerance_for(check_, reference_dtype_, variant_dtype_, values->dtype());
  double noise = 0;
  for (const std::shared_ptr<StoredTaps>& run : noisy_) {
    const std::optional<Array> other = read(*run);
    if (!other || other->shape() != values->shape()) continue;
    noise =
        std::fmax(noise, measure(*values, *other, std::nullopt, {}, {.with_median = false}).relative_error);
  }
  double limit = tolerance.rtol + (tolerance.atol / summary.mean_abs);
  if (check_.rule == Rule::calibrated) {
    limit = noise == 0 ? 0
                       : tolerance.limit(values->size()) *
                             std::max(noise * tolerance.coarsening, epsilon_of(values->dtype()) / 2);
  }
  return {{*values, std::min(kMargin * limit, kMaxReplacedError)}};
}

// Samples may have different numbers of steps.
void merge_steps(const Json& found, Json& steps) {
  if (steps.is_null() || (!found.is_null() && found.at("calls").size() > steps.at("calls").size()))
    steps = found;
}

void check_steps_found(const StepsSpec& spec, const Json& steps) {
  if (steps.is_null() || steps.at("calls").empty()) {
    throw std::runtime_error(
        fmt::format("'steps' is '{}', but the model calls no such module with a tensor", spec.module));
  }
  const int64_t count = steps.at("calls").back().at("step").get<int64_t>() + 1;
  for (const Range& range : spec.keep) {
    if (range.end > count)
      throw std::runtime_error(fmt::format("steps.keep has step {}, but the loop has {}, counted from 0",
                                           range.end - 1, counted(count, "step")));
  }
}

}  // namespace lockstep
