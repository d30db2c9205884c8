// The part of Comparison that judges one sample of one tap, and chooses its measure of noise.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "compare/array_math.h"
#include "compare/budget_rule.h"
#include "compare/comparison.h"
#include "compare/median.h"
#include "compare/ties.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

constexpr double kAsCloseAsReference = 1.1;

bool have_same_shape(const Array& a, const Array& b) {
  return a.shape() == b.shape() && is_complex(a.dtype()) == is_complex(b.dtype());
}

std::string describe(const Array& array) {
  return fmt::format("{} {}", name_of(array.dtype()), to_string(array.shape()));
}

bool is_worse(const Finding& a, const Finding& b) {
  if ((a.state == TapState::diverged) != (b.state == TapState::diverged))
    return a.state == TapState::diverged;
  return a.figures.relative_error > b.figures.relative_error;
}

// True if a number in the result is smaller than the reference's by just the positions that trimming removes.
bool is_trimmed_length(const TapRow& row, const std::vector<Dim>& dims) {
  const Figures& figures = row.figures;
  const bool differs = row.state == TapState::diverged || figures.flipped > 0;
  if (!differs || !is_result_part(row.tap) || row.reference_shape != Shape()) return false;
  return std::ranges::any_of(dims, [&](const Dim& dim) {
    const auto size = static_cast<double>(dim.size);
    const auto fits = [&](int64_t length) {
      return figures.reference.sum - figures.variant.sum == size - static_cast<double>(length);
    };
    return figures.reference.sum >= size && std::ranges::any_of(dim.lengths, fits);
  });
}

}  // namespace

// One sample of one tap with the reference and the oracle, without padding.
struct SampleCheck {
  const TapPiece& piece;
  int64_t sample;
  Array reference;
  std::optional<Array> oracle;
  Tolerance tolerance;
  // Reads the tap of the jitter run, which is seldom needed.
  std::function<std::optional<Array>()> jittered;
  bool prefers_jitter = false;
  bool may_lack_noise = false;
  // True if the variant shares a large rounding error of the reference.
  bool shares_rounding = false;
  std::function<bool(const Array&)> differs_by_ties;
  std::function<std::optional<double>(const Figures&)> ratio_to_neighbours;
  std::optional<Array> left_out;
  std::optional<ErrorBudget> budget;
  bool is_half_step_input = false;

  Array masked(const Array& values) const { return left_out ? with_zeros(values, *left_out) : values; }
  SampleView view(const Array& whole) const {
    return {whole, piece.placement, piece.samples.size(), sample - piece.samples.begin};
  }
  Array real_part(const Array& whole) const {
    const SampleView own = view(whole);
    return masked(own.real_part(own.values()));
  }
  Finding test(const Array& variant) const {
    if (budget)
      return apply_budget(reference, variant, apply_rule(reference, variant, oracle, tolerance).figures,
                          *budget);
    Finding finding = by_own_noise(variant);
    const std::optional<double> ratio =
        is_clear_pass(finding) ? std::nullopt : ratio_to_neighbours(finding.figures);
    if (!ratio || (finding.state != TapState::inconclusive && *ratio >= finding.figures.noise_ratio))
      return finding;
    const bool passes = *ratio <= tolerance.limit(finding.figures.elements);
    if (!passes && finding.state == TapState::diverged) return finding;
    finding.figures.noise_ratio = *ratio;
    if (passes) return {TapState::pass, finding.figures};
    return {TapState::diverged, finding.figures,
            fmt::format("its error is {:.3g} times the noise of the gradients around it", *ratio)};
  }
  bool is_clear_pass(const Finding& finding) const {
    return finding.state == TapState::pass && !(finding.figures.noise_ratio > tolerance.factor);
  }
  Finding by_own_noise(const Array& variant) const {
    Finding finding = by_own_noise(operands_of(reference, variant, oracle, jittered));
    const bool may_be_tie = tolerance.rule == Rule::calibrated && epsilon_of(reference.dtype()) == 0 &&
                            finding.figures.new_not_finite == 0;
    return may_be_tie ? with_ties(std::move(finding), variant) : finding;
  }
  Finding by_own_noise(const Operands& operands) const {
    Finding finding = apply_rule(operands, tolerance);
    const Figures& figures = finding.figures;
    if (tolerance.rule != Rule::calibrated || figures.new_not_finite > 0 ||
        epsilon_of(operands.reference) == 0)
      return finding;
    // Where the reference overflowed, the variant is unchecked unless it did the same.
    const bool overflows_alike = figures.reference.not_finite == figures.variant.not_finite &&
                                 (figures.reference.not_finite < figures.elements || !oracle);
    // Over many steps, the latents gather rounding errors that the variant shares. So the oracle allows too
    // much, unless the variant is about as close to it as the reference is.
    const bool has_drifted = is_half_step_input && figures.noise_ratio > kAsCloseAsReference;
    const bool needs_jitter =
        (prefers_jitter || has_drifted || finding.state == TapState::inconclusive) && overflows_alike;
    if (needs_jitter && jittered()) return apply_jitter(operands, tolerance);
    return needs_jitter && may_lack_noise ? apply_bounds(operands, tolerance) : finding;
  }
  Finding with_ties(Finding finding, const Array& variant) const {
    if (finding.state == TapState::pass) return finding;
    const auto is_like = [&](const std::optional<Array>& noisy) {
      return noisy && differs_by_pixel_rounding(reference, variant, *noisy, tolerance);
    };
    if ((shares_rounding || !is_like(oracle)) && !is_like(jittered()) && !differs_by_ties(variant))
      return finding;
    finding.figures.flipped = finding.figures.mismatched;
    finding.figures.noise_ratio = kNoFigure;
    return {TapState::pass, finding.figures};
  }
};

namespace {

Finding worst_version(const SampleCheck& check, const Assembly& assembly) {
  Finding worst = check.test(check.real_part(assembly.versions.front().whole));
  if (assembly.versions.size() == 1) return worst;
  for (size_t k = 1; k < assembly.versions.size(); ++k) {
    Finding other = check.test(check.real_part(assembly.versions[k].whole));
    if (is_worse(other, worst)) worst = std::move(other);
  }
  worst.note += worst.note.empty() ? "its replicas differ" : ", and its replicas differ";
  return worst;
}

// The reference's values, with the variant's in `region`.
Array mix_into_reference(const SampleCheck& check, const Version& version, const Region& region) {
  Shape shape;
  for (const auto& ranges : region) shape.push_back(total_size(ranges));
  const Array ones(DType::uint8, shape);
  std::ranges::fill(ones.as<uint8_t>(), 1);
  Array marks = Array::zeros(DType::uint8, version.whole.shape());
  put(ones, region, marks);

  const Array chosen = check.real_part(marks);
  const Array variant = check.real_part(version.whole);
  const Array reference = check.reference.cast(variant.dtype());
  const Array mixed(variant.dtype(), variant.shape());
  const size_t size = size_of(variant.dtype());
  const std::span<const uint8_t> from_variant = chosen.as<const uint8_t>();
  const std::byte* ours = reference.bytes().data();
  const std::byte* theirs = variant.bytes().data();
  std::byte* target = mixed.bytes().data();
  for (size_t i = 0; i < from_variant.size(); ++i) {
    std::memcpy(target + (i * size), (from_variant[i] != 0 ? theirs : ours) + (i * size), size);
  }
  return mixed;
}

// The ranks whose own piece is enough to fail the tap; or, if it takes several, all that have a part in it.
std::vector<int> ranks_at_fault(const SampleCheck& check, const Assembly& assembly) {
  std::set<int> alone;
  std::set<int> together;
  for (const Version& version : assembly.versions) {
    if (check.test(check.real_part(version.whole)).state != TapState::diverged) continue;
    for (const auto& [rank, region] : version.holders) {
      together.insert(rank);
      if (check.test(mix_into_reference(check, version, region)).state == TapState::diverged)
        alone.insert(rank);
    }
  }
  const std::set<int>& ranks = alone.empty() ? together : alone;
  return {ranks.begin(), ranks.end()};
}

// The limit for a gradient of a few numbers may be so wide that it allows the opposite sign.
bool passes_by_a_wide_limit(const std::string& tap, const Finding& finding) {
  return phase_of(tap) == Phase::gradient && finding.state == TapState::pass &&
         finding.figures.relative_error > kMostlyNoise && !is_mostly_noise(finding.figures);
}

}  // namespace

// Sets all that does not depend on the values. `check.reference` must have its dtype.
void Comparison::choose_rule(SampleCheck& check, const Shape& shape) const {
  const std::string& tap = check.piece.name;
  check.tolerance = tolerance_for(options_.check, options_.dtype,
                                  options_.variant_dtype.value_or(options_.dtype), check.reference.dtype());
  const double of_sum = noise_of_sum(tap, shape);
  check.tolerance.epsilon = std::max(check.tolerance.epsilon, of_sum);
  check.tolerance.jitter_epsilon = std::max(check.tolerance.jitter_epsilon, of_sum);
  check.may_lack_noise = options_.may_lack_noise;
  check.budget = budget_for(tap);
  check.shares_rounding = shares_rounding_.contains(check.sample) && shares_rounding_.at(check.sample);
  check.prefers_jitter = check.shares_rounding || has_oracle_departed(tap, check.sample);
  check.is_half_step_input = is_half_step_input(tap);
}

std::optional<TapRow> Comparison::pass_by_shards(const ShardedTap& tap, const TapPiece& piece,
                                                 const Assembly& outline, int64_t sample) const {
  const DType dtype = piece.values.dtype();
  const std::optional<SampleShards> where = shards_of_sample(piece, outline.versions.front(), sample);
  const auto mapped_from = [&](StoredTaps* run) -> std::optional<Array> {
    const std::optional<Array> values =
        run == nullptr ? std::nullopt : run->mapped_tap(sample, piece.name, false);
    const bool fits = where && values && values->shape() == where->stored;
    return fits && is_complex(values->dtype()) == is_complex(dtype) ? values : std::nullopt;
  };
  const std::optional<Array> reference = mapped_from(&reference_);
  if (!where || !reference || budget_for(piece.name)) return std::nullopt;
  SampleCheck check{piece, sample, *reference, mapped_from(oracle_)};
  check.jittered = [&] { return mapped_from(jitter_); };
  choose_rule(check, reference->shape());

  const auto measure_shards = [&](Operand expected, Operand centre, const Tolerance& tolerance,
                                  bool with_median) {
    const Array values = expected == Operand::reference
                             ? *reference
                             : (expected == Operand::oracle ? check.oracle : check.jittered()).value();
    const auto run = [&](const Pass& pass) {
      return tap.run({piece.name, sample, *where, expected, centre, pass});
    };
    return measure({where->measured, values.dtype(), dtype, centre != Operand::none, run}, tolerance,
                   with_median);
  };
  Finding finding = check.by_own_noise({reference->dtype(), dtype, check.oracle.has_value(), measure_shards});
  Figures& figures = finding.figures;
  if (!check.is_clear_pass(finding) || passes_by_a_wide_limit(piece.name, finding)) return std::nullopt;
  if (figures.elements != element_count(where->measured) * (is_complex(dtype) ? 2 : 1))
    throw std::logic_error(fmt::format("the ranks did not measure each element of '{}' once", piece.name));
  if (figures.worst_index >= 0) figures.worst_index = where->stored_index(figures.worst_index);
  return TapRow{piece.name, sample, TapState::pass,  where->stored, where->stored,
                figures,    "",     outline.inferred};
}

TapRow Comparison::compare_sample(const TapPiece& piece, const Assembly& assembly, int64_t sample,
                                  std::vector<int>* at_fault) const {
  const std::optional<Array> reference = reference_.tap(sample, piece.name);
  TapRow row{piece.name, sample, reference ? TapState::unaligned : TapState::missing};
  row.inferred = assembly.inferred;
  if (reference) row.reference_shape = reference->shape();
  if (assembly.versions.empty()) {
    if (reference) row.figures.reference = summarise(*reference);
    row.variant_shape = piece.values.shape();
    row.note = assembly.problem;
    return row;
  }

  SampleCheck check{piece, sample};
  const SampleView view = check.view(assembly.versions.front().whole);
  row.variant_shape = view.values().shape();
  if (!reference || !have_same_shape(*reference, view.values())) {
    row.figures.variant = summarise(view.real_part(view.values()));
    row.note = "the reference has no such tap";
    if (!reference) return row;
    row.figures.reference = summarise(*reference);
    row.note =
        fmt::format("it is {} where the reference is {}", describe(view.values()), describe(*reference));
    if (is_result(piece.name)) row.state = TapState::diverged;
    return row;
  }

  check.left_out = assembly.left_out;
  check.reference = check.masked(view.real_part(*reference));
  choose_rule(check, reference->shape());
  const auto read_from = [&](StoredTaps* run) -> std::optional<Array> {
    const std::optional<Array> values = run == nullptr ? std::nullopt : run->tap(sample, piece.name);
    return values && have_same_shape(*reference, *values)
               ? std::optional(check.masked(view.real_part(*values)))
               : std::nullopt;
  };
  check.oracle = read_from(oracle_);
  std::optional<Array> jittered;
  check.jittered = [&] { return jittered ? jittered : jittered = read_from(jitter_); };
  check.differs_by_ties = [&](const Array& variant) {
    return differs_by_ties(piece.name, sample, view, check.reference, variant);
  };
  check.ratio_to_neighbours = [&](const Figures& figures) {
    return ratio_to_neighbours(piece.name, sample, figures, check.tolerance);
  };

  Finding worst = worst_version(check, assembly);
  if (worst.state != TapState::pass && is_within_pooled_noise(piece.name, worst.figures, check.tolerance)) {
    worst = {TapState::pass, worst.figures};
    worst.figures.noise_ratio = kNoFigure;
  }
  if (passes_by_a_wide_limit(piece.name, worst))
    worst = {TapState::inconclusive, worst.figures, "its noise allows an error of over half its size"};
  row.state = worst.state;
  row.figures = worst.figures;
  row.note = worst.note;
  if (is_trimmed_length(row, options_.trimmed)) {
    row.state = TapState::ignored;
    row.figures.flipped = 0;
    row.note = "it is a length that counts the padding";
  }
  if (row.figures.worst_index >= 0) row.figures.worst_index = view.padded_index(row.figures.worst_index);
  if (row.state == TapState::diverged && at_fault != nullptr) *at_fault = ranks_at_fault(check, assembly);
  return row;
}

// A tiny tap, such as a reward, may by chance be near zero in one sample. The other
// samples then show its usual size and noise.
bool Comparison::is_within_pooled_noise(const std::string& tap, const Figures& figures,
                                        const Tolerance& tolerance) const {
  constexpr int64_t kMaxElements = 16;
  constexpr int64_t kMaxSamples = 16;
  StoredTaps* noisy = oracle_ != nullptr ? oracle_ : jitter_;
  if (noisy == nullptr || budget_for(tap) || tolerance.rule != Rule::calibrated ||
      figures.elements > kMaxElements || figures.new_not_finite > 0 ||
      !std::isfinite(figures.reference_error))
    return false;
  std::vector<double> sizes;
  std::vector<double> noises;
  for (int64_t sample = 0; sample < std::min(options_.samples, kMaxSamples); ++sample) {
    const std::optional<Array> values = reference_.tap(sample, tap);
    const std::optional<Array> other = noisy->tap(sample, tap);
    // Padding may hold anything, such as a mask constant.
    if (!values || !other || !have_same_shape(*values, *other) || epsilon_of(values->dtype()) == 0 ||
        values->size() != figures.elements)
      return false;
    const Figures pooled = measure(*values, *other, std::nullopt, tolerance, {.with_median = false});
    if (!std::isfinite(pooled.mean_difference)) return false;
    sizes.push_back(pooled.reference.mean_abs);
    noises.push_back(pooled.mean_difference);
  }
  const double size = median_of(sizes);
  const double noise = std::max(median_of(noises), tolerance.epsilon * size);
  // A sample of the usual size needs no help, and an outlier in the tap would make both too large.
  const double own = std::max(-figures.reference.min, figures.reference.max);
  return own < size && (figures.elements == 1 || own > size / 128) &&
         noise <= tolerance.inconclusive_above * size &&
         figures.max_difference <= 2 * tolerance.factor * noise;
}

// A large rounding error that the variant shares, such as a timestep's, is no reason to allow it as much
// again in all later taps.
void Comparison::note_shared_rounding(const TapRow& row, DType dtype) {
  const Figures& figures = row.figures;
  const double large = large_rounding_error(tolerance_for(options_.check, options_.dtype, dtype));
  if (row.state != TapState::pass || !is_half(options_.dtype) || figures.noise == NoiseMeasure::none) return;
  if (figures.noise == NoiseMeasure::jitter) {
    shares_rounding_.try_emplace(row.sample, figures.relative_error < large / 2);
  } else if (figures.reference_error > large) {
    bool& shares = shares_rounding_.try_emplace(row.sample, true).first->second;
    shares = shares && figures.relative_error < figures.reference_error / 2;
  }
}

// Once the oracle has chosen differently, its distance from the reference is no longer rounding.
bool Comparison::has_oracle_departed(const std::string& tap, int64_t sample) const {
  // The oracle left the loop's state alone, so its rounding errors have grown.
  if (jitter_ != nullptr && jitter_->notes().overwrites_steps) return true;
  // A gradient may come from every sample of its batch.
  if (jitter_ != nullptr && !is_forward(tap)) return !jitter_->notes().oracle_departs.empty();
  if (jitter_ == nullptr || !jitter_->notes().oracle_departs.contains(sample)) return false;
  const auto departure = places_.find(jitter_->notes().oracle_departs.at(sample));
  return departure != places_.end() && places_.contains(tap) && places_.at(tap) >= departure->second;
}

// Looks for the scores that the integers are an argmax of, among the last taps before them that passed.
bool Comparison::differs_by_ties(const std::string& tap, int64_t sample, const SampleView& view,
                                 const Array& reference, const Array& variant) const {
  constexpr size_t kTapsSearched = 16;
  const Tolerance tolerance = tolerance_for(
      options_.check, options_.dtype, options_.variant_dtype.value_or(options_.dtype), reference.dtype());
  if (options_.is_warm_up) {
    // fail_many_flips() applies the same limit to the whole request.
    const int64_t differing =
        measure(reference, variant, std::nullopt, {}, {.with_median = false}).mismatched;
    return tolerance.epsilon > epsilon_of(DType::float32) &&
           differing <= most_flips_without_scores(reference.size());
  }
  const size_t place = places_.contains(tap) ? places_.at(tap) : 0;
  bool is_tie = false;
  for (size_t earlier = place - std::min(place, kTapsSearched); earlier < place; ++earlier) {
    const auto row = rows_.find({earlier, sample});
    if (row == rows_.end() || row->second.state != TapState::pass) continue;
    const Figures& figures = row->second.figures;
    const Shape& shape = *row->second.reference_shape;
    if (figures.noise == NoiseMeasure::none || shape.empty() || shape.back() < 2) continue;
    // The integers may be for the last positions only, as the next token is.
    const int64_t skipped = (element_count(shape) / shape.back()) - view.values().size();
    const TieMargin margin{2 * figures.max_difference,
                           2 * tolerance.factor * std::max(tolerance.epsilon, figures.reference_error)};
    const auto row_of = [&](int64_t index) { return skipped + view.padded_index(index); };
    if (skipped < 0) continue;
    const Array scores = *reference_.tap(sample, order_[earlier]);
    if (picks_tied_scores(reference, variant, scores, row_of, margin)) {
      is_tie = true;
    } else if (picks_tied_scores(reference, reference, scores, row_of, margin)) {
      // These scores give the reference's choice and show no tie, even if a saturated sigmoid of them does.
      return false;
    }
  }
  return is_tie;
}

}  // namespace lockstep
