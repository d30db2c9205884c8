#include "perf/parity.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cases/tap_name.h"
#include "compare/assembly.h"
#include "compare/measure.h"
#include "compare/rules.h"
#include "core/format.h"
#include "os/document.h"

namespace lockstep {
namespace {

int64_t sample_count(const TapPiece& piece) {
  const Placement& placement = piece.placement;
  return placement.sample_axis ? piece.samples.size() : 1;
}

// Returns one sample of `values` without its padding. `piece` supplies the placement.
Array unpadded_sample(const TapPiece& piece, const Array& values, int64_t sample) {
  Placement placement = piece.placement;
  // In a tensor that all samples share, the longest sample uses every position.
  if (!placement.sample_axis) placement.padded.clear();
  const SampleView view(values, placement, sample_count(piece), sample);
  return view.real_part(view.values());
}

void add_differences(Parity& parity, const Array& reference, const Array& other) {
  if (same_bits(reference, other)) {
    parity.elements += reference.size() * (is_complex(reference.dtype()) ? 2 : 1);
    return;
  }
  const Figures figures = measure(reference, other, std::nullopt, {.rule = Rule::bitwise});
  parity.equal = false;
  parity.elements += figures.elements;
  parity.differing = parity.differing.value_or(0) + figures.mismatched;
  // If only one side is finite, the difference is infinite.
  const bool is_finite = figures.new_not_finite == 0 && std::isfinite(figures.max_difference);
  parity.max_difference = std::max(parity.max_difference, is_finite ? figures.max_difference : HUGE_VAL);
  parity.difference_sum +=
      is_finite ? figures.mean_difference * static_cast<double>(figures.elements) : HUGE_VAL;
}

void add_output(Parity& parity, const TapPiece& reference, const TapPiece& other, const TapPiece* oracle,
                const ParityCriteria& criteria, bool is_judged) {
  const Tolerance tolerance = tolerance_for(criteria.check, criteria.precisions.reference,
                                            criteria.precisions.variant, reference.values.dtype());
  for (int64_t sample = 0; sample < sample_count(reference); ++sample) {
    const Array ours = unpadded_sample(reference, reference.values, sample);
    const Array theirs = unpadded_sample(reference, other.values, sample);
    add_differences(parity, ours, theirs);
    if (!is_judged || same_bits(ours, theirs)) continue;
    std::optional<Array> truth;
    if (oracle != nullptr) truth = unpadded_sample(reference, oracle->values, sample);
    const Finding finding = apply_rule(ours, theirs, truth, tolerance);
    if (const double ratio = finding.figures.noise_ratio; std::isfinite(ratio))
      parity.noise_ratio = std::max(parity.noise_ratio.value_or(0), ratio);
    parity.worsen(finding.state, fmt::format("{}: {}", reference.name, finding.note));
  }
}

std::string why_shapes_differ(const Outputs& reference, const Outputs& other) {
  if (reference.size() != other.size())
    return fmt::format("it returns {} instead of {}", counted(std::ssize(other), "tensor"), reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    const Array& ours = reference[i].values;
    const Array& theirs = other[i].values;
    if (ours.shape() == theirs.shape() && is_complex(ours.dtype()) == is_complex(theirs.dtype())) continue;
    return fmt::format("{} is {} {} instead of {} {}", reference[i].name, name_of(theirs.dtype()),
                       to_string(theirs.shape()), name_of(ours.dtype()), to_string(ours.shape()));
  }
  return "";
}

}  // namespace

void Parity::worsen(TapState state, const std::string& why) {
  if (state == TapState::pass || state == verdict || verdict == TapState::diverged) return;
  verdict = state;
  detail = why;
}

Parity parity_of(const Outputs& reference, const Outputs& other, const ParityCriteria& criteria) {
  if (std::string why = why_shapes_differ(reference, other); !why.empty())
    return {
        .equal = false, .differing = std::nullopt, .verdict = TapState::diverged, .detail = std::move(why)};
  const bool has_oracle = why_shapes_differ(reference, criteria.oracle).empty();
  Parity parity;
  bool any_is_judged = reference.empty();
  for (size_t i = 0; i < reference.size(); ++i) {
    const bool is_judged = std::ranges::none_of(criteria.check.ignore, [&](const std::string& glob) {
      return glob_matches_tap(glob, reference[i].name);
    });
    any_is_judged = any_is_judged || is_judged;
    add_output(parity, reference[i], other[i], has_oracle ? &criteria.oracle[i] : nullptr, criteria,
               is_judged);
  }
  if (!any_is_judged) parity.worsen(TapState::inconclusive, "check.ignore matches all of its outputs");
  return parity;
}

bool same_outputs(const Outputs& a, const Outputs& b) {
  return std::ranges::equal(a, b, same_bits, &TapPiece::values, &TapPiece::values);
}

bool is_degenerate(const Outputs& outputs) {
  bool varies = false;
  for (const TapPiece& output : outputs) {
    for (int64_t sample = 0; sample < sample_count(output); ++sample) {
      const Array real = unpadded_sample(output, output.values, sample);
      const Summary summary = summarise(real);
      if (summary.not_finite > 0) return true;
      varies = varies || summary.min < summary.max || real.size() == 1;
    }
  }
  return !varies;
}

Json to_json(const Parity& parity) {
  const auto figure = [&](double value) {
    return parity.differing && std::isfinite(value) ? Json(value) : Json();
  };
  return {{"equal", parity.equal},
          {"elements", parity.elements},
          {"differing_elements", or_null(parity.differing)},
          {"max_abs_difference", figure(parity.max_difference)},
          {"mean_abs_difference",
           figure(parity.difference_sum / std::max(1.0, static_cast<double>(parity.elements)))},
          {"noise_ratio", or_null(parity.noise_ratio)},
          {"verdict", name_of(parity.verdict)},
          {"detail", parity.detail.empty() ? Json() : Json(parity.detail)}};
}

}  // namespace lockstep
