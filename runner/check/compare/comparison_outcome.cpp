// The part of Comparison that turns the rows of all taps into an Outcome.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cases/tap_name.h"
#include "compare/comparison.h"
#include "compare/ties.h"
#include "core/format.h"
#include "core/suggestions.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

std::optional<double> if_finite(double figure) {
  return std::isfinite(figure) ? std::optional(figure) : std::nullopt;
}

// The relative error of a row that did not pass; for integers, the share that differs. Infinite if unknown.
double error_of(const TapRow& row, bool is_integer) {
  const Figures& figures = row.figures;
  if (row.state == TapState::pass || row.state == TapState::ignored) return 0;
  if (figures.new_not_finite > 0 || !std::isfinite(figures.relative_error)) return HUGE_VAL;
  return is_integer ? static_cast<double>(figures.mismatched) / static_cast<double>(figures.elements)
                    : figures.relative_error;
}

// Any implementation in float16 may overflow near the end of its range.
bool fits_float16(const TapRow& row) {
  constexpr double kHalfOfRange = 32768;
  return !(std::max(-row.figures.reference.min, row.figures.reference.max) >= kHalfOfRange);
}

// Sets `mean_error` and `not_finite_tap`. `rows` maps to all TapRows, in order, and `row` is that of `first`.
void note_overflow(const auto& rows, const TapRow& row, DType dtype, DType variant_dtype, Divergence& first) {
  const bool is_float16 = variant_dtype == DType::float16;
  // A wider reference may exceed the range in a value that is no tap, such as a residual sum.
  if (is_float16 && dtype != DType::float16 &&
      !std::ranges::all_of(rows, [](const auto& each) { return fits_float16(each.second); }))
    return;
  first.mean_error = if_finite(row.figures.mean_difference / row.figures.reference.mean_abs);
  const auto found = std::ranges::find_if(rows, [](const auto& each) {
    return each.second.state != TapState::ignored && each.second.figures.new_not_finite > 0;
  });
  if (found == rows.end() || (is_float16 && !fits_float16(found->second))) return;
  const Figures& figures = found->second.figures;
  if (figures.variant.not_finite > figures.reference.not_finite) first.not_finite_tap = found->second.tap;
}

}  // namespace

// True if the variant computes in half precision without saying so, and no tap is further off than that
// allows.
bool Comparison::is_within_half_precision() const {
  DType lowest = options_.dtype;
  for (const auto& [key, traits] : traits_) {
    if (is_half(traits.dtype) && epsilon_of(traits.dtype) > epsilon_of(lowest)) lowest = traits.dtype;
  }
  if (lowest == options_.dtype || is_half(options_.variant_dtype.value_or(options_.dtype))) return false;
  const Tolerance lowered = tolerance_for(options_.check, options_.dtype, lowest, options_.dtype);
  return std::ranges::all_of(diverged_, [&](const auto& entry) {
    const Figures& figures = rows_.at(entry.first).figures;
    return figures.new_not_finite == 0 &&
           figures.relative_error <= lowered.limit(figures.elements) * lowered.epsilon *
                                         lowered.magnification(figures.reference_error);
  });
}

std::optional<Divergence> Comparison::first_divergence() const {
  if (diverged_.empty()) return std::nullopt;
  // A forward tap that only the variant has comes after the gradients in the order.
  const auto& [key, ranks] = *std::ranges::min_element(
      diverged_, {}, [&](const auto& entry) { return phase_of(order_[entry.first.first]); });
  const TapRow& row = rows_.at(key);
  std::string detail = row.note;
  if (is_result_part(row.tap) && !options_.budget)
    detail += "; check.ignore can leave this part of the result out";
  detail += is_forward(row.tap) ? doubts_before(key) + doubt_after(key) : context_of_gradient(key);
  double largest_error = 0;
  for (const auto& [other, each] : rows_) {
    if (other.first == key.first || is_output(each.tap))
      largest_error = std::max(
          largest_error, error_of(each, traits_.contains(other) && epsilon_of(traits_.at(other).dtype) == 0));
  }
  Divergence first{row.tap,
                   row.sample,
                   ranks,
                   if_finite(row.figures.noise_ratio),
                   if_finite(row.figures.relative_error),
                   detail,
                   key_of(row.tap),
                   if_finite(largest_error),
                   is_within_half_precision()};
  const auto known = std::ranges::find_if(
      diverged_, [&](const auto& entry) { return traits_.at(entry.first).doubt == Doubt::none; });
  first.first_known_tap = known == diverged_.end() ? row.tap : order_[known->first.first];
  first.is_of_parameter = decides(key) && !is_input_gradient(row.tap);
  note_overflow(rows_, row, options_.dtype, options_.variant_dtype.value_or(options_.dtype), first);
  describe_step(first);
  return first;
}

void Comparison::add_missing_rows() {
  for (size_t place = 0; place < reference_.order().size(); ++place) {
    const std::string& tap = order_[place];
    const bool may_drop_samples = options_.matches_calls && is_forward(tap) && !is_output(tap) &&
                                  !is_ignored(tap) && has_row(tap, {0, options_.samples});
    for (int64_t sample = 0; sample < options_.samples; ++sample) {
      if (rows_.contains({place, sample})) continue;
      const std::optional<Array> reference = reference_.tap(sample, tap);
      // An engine may skip an expert that has no tokens.
      if (!reference || (options_.matches_calls && reference->size() == 0 && !is_output(tap))) continue;
      TapRow row{tap, sample, is_ignored(tap) ? TapState::ignored : TapState::missing, reference->shape()};
      row.figures.reference = summarise(*reference);
      row.note = "only the reference has this tap";
      rows_.emplace(Key{place, sample}, std::move(row));
      if (may_drop_samples) suspects_.emplace(Key{place, sample}, std::vector{0});
    }
  }
}

// A frame too many, or a cache that is gone, is a wrong result.
void Comparison::fail_missing_result_parts() {
  std::set<std::string> shared_lists;
  for (const auto& [key, row] : rows_) {
    if (row.state != TapState::missing && is_result_part(row.tap))
      shared_lists.insert(without_digits(row.tap));
  }
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::missing || !is_result_part(row.tap)) continue;
    // Another implementation may have other parts, but not a list of another length.
    const bool is_allowed = options_.is_other_model && !shared_lists.contains(without_digits(row.tap));
    row.state = is_allowed ? TapState::ignored : TapState::diverged;
    if (is_allowed) continue;
    traits_.try_emplace(key);
    diverged_.emplace(key, std::vector{0});
  }
}

// Each sample may be within the limit while the request as a whole is not.
void Comparison::fail_many_flips() {
  std::map<size_t, std::pair<int64_t, int64_t>> flipped_and_all;
  for (const auto& [key, row] : rows_) {
    if (row.state != TapState::pass || !are_labels(traits_.at(key).dtype, row.figures.reference)) continue;
    flipped_and_all[key.first].first += row.figures.flipped;
    flipped_and_all[key.first].second += row.figures.elements;
  }
  for (const auto& [key, row] : rows_) {
    const auto [flipped, all] = flipped_and_all[key.first];
    if (row.figures.flipped > 0 && flipped > most_flips_without_scores(all))
      fail(row.tap, row.sample, fmt::format("{} of {} labels differ", flipped, all));
  }
}

void Comparison::ignore_compiled_taps() {
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::missing || is_own_tap(row.tap) ||
        !is_inside_compiled(options_.compiled, row.tap))
      continue;
    row.state = TapState::ignored;
    row.note = "it lies inside a compiled region";
  }
}

void Comparison::count_taps(Outcome& outcome) const {
  std::vector<std::set<TapState>> states(order_.size());
  std::vector<NoiseMeasure> measures(order_.size());
  for (const auto& [key, row] : rows_) {
    const bool compared = row.state == TapState::pass || row.state == TapState::diverged;
    if (compared && states[key.first].empty() && traits_.at(key).is_inferred)
      outcome.inferred[row.inferred].push_back(row.tap);
    states[key.first].insert(row.state);
    measures[key.first] = std::max(measures[key.first], row.figures.noise);
    outcome.basis.flipped += row.figures.flipped;
    if (compared && std::isfinite(row.figures.noise_ratio)) {
      outcome.noise_ratio = std::max(outcome.noise_ratio.value_or(0), row.figures.noise_ratio);
    }
  }
  for (size_t place = 0; place < order_.size(); ++place) {
    const std::string& tap = order_[place];
    const std::set<TapState>& seen = states[place];
    // A tap is compared once a sample diverges, or else only if every sample passed.
    if (seen.contains(TapState::ignored)) continue;
    if (seen.contains(TapState::diverged) || seen == std::set{TapState::pass}) {
      ++outcome.compared;
      outcome.basis.by_oracle += measures[place] == NoiseMeasure::oracle ? 1 : 0;
      outcome.basis.by_jitter += measures[place] == NoiseMeasure::jitter ? 1 : 0;
    } else if (seen.contains(TapState::unaligned)) {
      outcome.unaligned.push_back(tap);
    } else if (seen.contains(TapState::missing) || seen.empty()) {
      outcome.missing.push_back(tap);
    } else {
      outcome.inconclusive.push_back(tap);
    }
  }
}

// True for an output that passed in another dtype than the reference's, unless its patch says so.
bool Comparison::has_other_dtype(const TapRow& row, DType dtype) const {
  if (!is_output(row.tap) || row.state != TapState::pass ||
      options_.variant_dtype.value_or(options_.dtype) != options_.dtype)
    return false;
  const std::optional<Array> reference = reference_.tap(row.sample, row.tap);
  return reference && reference->dtype() != dtype;
}

std::vector<std::string> Comparison::left_out() const {
  std::vector<std::string> ignored;
  std::vector<std::string> guessed;
  std::vector<std::string> recast;
  std::vector<std::string> incomplete;
  bool has_padding = has_cut_padding_;
  for (const auto& entry : rows_) {
    const Key& key = entry.first;
    const TapRow& row = entry.second;
    const auto list_if = [&](bool condition, std::vector<std::string>& taps) {
      if (condition && (taps.empty() || taps.back() != row.tap)) taps.push_back(row.tap);
    };
    list_if(row.state == TapState::ignored && !is_only_measured(row.tap), ignored);
    if (row.state != TapState::pass && row.state != TapState::diverged) continue;
    list_if(is_output(row.tap) && traits_.at(key).is_inferred && !reference_.notes().script, guessed);
    list_if(row.state == TapState::pass && traits_.at(key).doubt == Doubt::incomplete, incomplete);
    list_if(has_other_dtype(row, traits_.at(key).dtype), recast);
    has_padding |= row.reference_shape && row.figures.elements > 0 &&
                   row.figures.elements < element_count(*row.reference_shape);
  }
  std::vector<std::string> parts;
  if (options_.budget) parts.emplace_back("the taps inside the model, which are only measured");
  // A Python model's padding is inferred, so its user may not expect this.
  if (has_padding && options_.calls_may_differ) parts.emplace_back("padded positions");
  if (!guessed.empty()) parts.push_back("the sharding of " + first_few(guessed));
  if (!incomplete.empty())
    parts.push_back("the rows that only the reference has in " + first_few(incomplete));
  for (const auto& [what, taps] : left_out_)
    parts.push_back(fmt::format("{} ({})", what, first_few({taps.begin(), taps.end()})));
  if (!recast.empty()) parts.push_back("the dtype of " + first_few(recast));
  if (!ignored.empty())
    parts.push_back(fmt::format("{} ignored or inside compiled code ({})",
                                counted(std::ssize(ignored), "tap"), first_few(ignored)));
  return parts;
}

// The verdict requires every output that is not ignored. This adds what only the rows can tell.
std::string Comparison::why_output_is_untested() const {
  std::string reason = "the model returned no tensor";
  bool has_labels = false;
  const TapRow* last_floats = nullptr;
  for (const auto& [key, row] : rows_) {
    if (!is_forward(row.tap)) continue;
    const bool is_float = traits_.contains(key) && epsilon_of(traits_.at(key).dtype) > 0;
    if (!is_output(row.tap)) {
      if (is_float && row.reference_shape && row.state != TapState::ignored) last_floats = &row;
    } else if (row.state == TapState::ignored) {
      reason = fmt::format("check.ignore leaves '{}' uncompared", row.tap);
    } else if (!traits_.contains(key) || !are_labels(traits_.at(key).dtype, row.figures.reference)) {
      return "";
    } else {
      has_labels = true;
    }
  }
  if (!has_labels) return reason;
  if (last_floats == nullptr || last_floats->state == TapState::pass) return "";
  return fmt::format("the result has only integers, which may agree by chance, and '{}' before them is {}",
                     last_floats->tap, name_of(last_floats->state));
}

Outcome Comparison::finish() {
  const bool is_script = reference_.notes().script.has_value();
  add_missing_rows();
  if (is_script) {
    fail_misplaced_outputs();
    fail_short_moves();
  }
  resolve_doubts();
  resolve_gradients();
  fail_missing_result_parts();
  if (options_.is_warm_up) fail_many_flips();
  ignore_compiled_taps();
  Outcome outcome = Outcome::ended(Outcome::End::finished, "");
  outcome.divergence = first_divergence();
  count_taps(outcome);
  for (const size_t place : excused_) outcome.excused.push_back(order_[place]);
  outcome.basis.left_out = left_out();
  outcome.steps = step_errors();
  if (options_.budget) outcome.approximation = approximation(*options_.budget);
  outcome.untested = is_script ? why_script_is_untested() : why_output_is_untested();
  if (outcome.untested.empty()) outcome.untested = why_gradients_are_untested();
  for (const auto* globs : {&options_.tap_globs, &options_.check.ignore}) {
    for (const std::string& glob : *globs) {
      if (std::ranges::none_of(order_,
                               [&](const auto& tap) { return glob_matches_tap(glob, tap, key_of(tap)); })) {
        outcome.unmatched_globs.push_back(glob);
      }
    }
  }
  return outcome;
}

}  // namespace lockstep
