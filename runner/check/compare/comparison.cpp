#include "compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "cases/tap_name.h"
#include "compare/measure.h"
#include "compare/ties.h"
#include "core/format.h"
#include "core/suggestions.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

std::optional<double> if_finite(double figure) {
  return std::isfinite(figure) ? std::optional(figure) : std::nullopt;
}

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

// The relative error of a row that did not pass; for integers, the share that differs. Infinite if unknown.
double error_of(const TapRow& row, bool is_integer) {
  const Figures& figures = row.figures;
  if (row.state == TapState::pass || row.state == TapState::ignored) return 0;
  if (figures.new_not_finite > 0 || !std::isfinite(figures.relative_error)) return HUGE_VAL;
  return is_integer ? static_cast<double>(figures.mismatched) / static_cast<double>(figures.elements) : figures.relative_error;
}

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
  std::function<bool(const Array&)> differs_by_ties;

  SampleView view(const Array& whole) const {
    return {whole, piece.placement, piece.samples.size(), sample - piece.samples.begin};
  }
  Array real_part(const Array& whole) const {
    const SampleView own = view(whole);
    return own.real_part(own.values());
  }
  Finding test(const Array& variant) const {
    Finding finding = apply_rule(reference, variant, oracle, tolerance);
    const Figures& figures = finding.figures;
    if (tolerance.rule != Rule::calibrated || figures.new_not_finite > 0) return finding;
    if (epsilon_of(reference.dtype()) == 0) return with_ties(std::move(finding), variant);
    // Where the reference overflowed, the variant is unchecked unless it did the same.
    const bool overflows_alike = figures.reference.not_finite == figures.variant.not_finite &&
                                 (figures.reference.not_finite < figures.elements || !oracle);
    const bool needs_jitter = (prefers_jitter || finding.state == TapState::inconclusive) && overflows_alike;
    const std::optional<Array> noisy = needs_jitter ? jittered() : std::nullopt;
    return noisy ? apply_jitter(reference, variant, oracle, *noisy, tolerance) : finding;
  }
  Finding with_ties(Finding finding, const Array& variant) const {
    if (finding.state == TapState::pass) return finding;
    const auto is_like = [&](const std::optional<Array>& noisy) {
      return noisy && differs_by_pixel_rounding(reference, variant, *noisy, tolerance);
    };
    if (!is_like(oracle) && !is_like(jittered()) && !differs_by_ties(variant)) return finding;
    finding.figures.flipped = finding.figures.mismatched;
    finding.figures.noise_ratio = kNoFigure;
    return {TapState::pass, finding.figures};
  }
};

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

std::vector<int> all_holders(const Assembly& assembly) {
  std::set<int> ranks;
  for (const Version& version : assembly.versions) {
    for (const RankRegion& holder : version.holders) ranks.insert(holder.rank);
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace

Comparison::Comparison(Options options, StoredTaps& reference, StoredTaps* oracle, StoredTaps* jitter)
    : options_(std::move(options)),
      reference_(reference),
      oracle_(oracle),
      jitter_(jitter),
      keys_(reference.notes().keys()) {
  for (const std::string& tap : reference.order()) place_of(tap);
}

size_t Comparison::place_of(const std::string& tap) {
  const auto [entry, is_new] = places_.try_emplace(tap, order_.size());
  if (is_new) order_.push_back(tap);
  return entry->second;
}

std::string Comparison::key_of(const std::string& tap) const {
  const auto found = keys_.find(tap);
  return found == keys_.end() ? "" : found->second;
}

bool Comparison::is_ignored(const std::string& tap) const {
  return std::ranges::any_of(options_.check.ignore,
                             [&](const auto& glob) { return glob_matches_tap(glob, tap, key_of(tap)); });
}

JudgedRows Comparison::assess(const TapPiece& piece, const Assembly& assembly) {
  JudgedRows judged{.are_mapped = !assembly.versions.empty(),
                    .is_inferred = assembly.is_inferred,
                    .is_partial_sum = assembly.is_partial_sum,
                    .doubt = assembly.doubt,
                    .dtype = piece.values.dtype()};
  const size_t place = place_of(piece.name);
  // Finding the ranks at fault is slow, and only the first divergence needs it.
  bool may_be_first = !is_ignored(piece.name);
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    may_be_first = may_be_first && (diverged_.empty() || Key{place, sample} < diverged_.begin()->first);
    std::vector<int> ranks = all_holders(assembly);
    TapRow& row =
        judged.rows.emplace_back(compare_sample(piece, assembly, sample, may_be_first ? &ranks : nullptr));
    judged.are_mapped = judged.are_mapped && row.state != TapState::unaligned;
    if (is_ignored(piece.name)) row.state = TapState::ignored;
    may_be_first = may_be_first && row.state != TapState::diverged;
    judged.ranks.push_back(row.state == TapState::diverged ? std::move(ranks) : std::vector<int>());
  }
  return judged;
}

void Comparison::enter(const JudgedRows& judged) {
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    const TapRow& row = judged.rows[i];
    const Key key{place_of(row.tap), row.sample};
    if (!rows_.emplace(key, row).second) throw std::logic_error(fmt::format("tap '{}' came twice", row.tap));
    traits_[key] = {judged.is_inferred, judged.is_partial_sum, judged.doubt, judged.dtype, judged.are_mapped};
    note_shared_rounding(row, judged.dtype);
    if (row.state == TapState::diverged) diverged_.emplace(key, judged.ranks.at(i));
  }
}

void Comparison::fail(const std::string& tap, int64_t sample, std::string note) {
  const Key key{places_.at(tap), sample};
  TapRow& row = rows_.at(key);
  if (row.state != TapState::pass) return;
  row.state = TapState::diverged;
  row.note = std::move(note);
  row.figures.relative_error = row.figures.noise_ratio = kNoFigure;
  traits_.at(key).doubt = Doubt::none;
  diverged_.emplace(key, std::vector{0});
}

bool Comparison::has_diverged(const std::string& tap, Range samples) const {
  const size_t place = places_.at(tap);
  return diverged_.lower_bound({place, samples.begin}) != diverged_.lower_bound({place, samples.end});
}

Comparison::Fit Comparison::fit(const TapPiece& piece, const Assembly& assembly) const {
  // Even where the reference is too noisy for a verdict, an error this small identifies the right placement.
  const double near =
      8 * std::max(epsilon_of(options_.dtype), epsilon_of(options_.variant_dtype.value_or(options_.dtype)));
  Fit fit{true};
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    const TapRow row = compare_sample(piece, assembly, sample, nullptr);
    const double error = if_finite(row.figures.relative_error).value_or(std::numeric_limits<float>::max());
    fit.agrees &= row.state == TapState::pass || (row.state == TapState::inconclusive && error < near);
    fit.error += error;
  }
  return fit;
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
    if (!reference) {
      row.note = "the reference has no such tap";
      return row;
    }
    row.figures.reference = summarise(*reference);
    row.note =
        fmt::format("it is {} where the reference is {}", describe(view.values()), describe(*reference));
    if (is_output(piece.name)) row.state = TapState::diverged;
    return row;
  }

  check.reference = view.real_part(*reference);
  check.tolerance = tolerance_for(options_.check, options_.dtype,
                                  options_.variant_dtype.value_or(options_.dtype), reference->dtype());
  const auto read_from = [&](StoredTaps* run) -> std::optional<Array> {
    const std::optional<Array> values = run == nullptr ? std::nullopt : run->tap(sample, piece.name);
    return values && have_same_shape(*reference, *values) ? std::optional(view.real_part(*values))
                                                          : std::nullopt;
  };
  check.oracle = read_from(oracle_);
  check.jittered = [&] { return read_from(jitter_); };
  check.prefers_jitter = prefers_jitter(piece.name, sample);
  check.differs_by_ties = [&](const Array& variant) {
    return differs_by_ties(piece.name, sample, view, check.reference, variant);
  };

  const Finding worst = worst_version(check, assembly);
  row.state = worst.state;
  row.figures = worst.figures;
  row.note = worst.note;
  if (row.state == TapState::diverged && options_.is_trimmed && is_result_part(piece.name) &&
      reference->shape().empty() && epsilon_of(reference->dtype()) == 0) {
    row.state = TapState::ignored;
    row.note = "it differs, but may be a length that counts the padding";
  }
  if (row.figures.worst_index >= 0) row.figures.worst_index = view.padded_index(row.figures.worst_index);
  if (row.state == TapState::diverged && at_fault != nullptr) *at_fault = ranks_at_fault(check, assembly);
  return row;
}

// A large rounding error that the variant shares, such as a timestep's, is no reason to allow it as much again
// in all later taps.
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
bool Comparison::prefers_jitter(const std::string& tap, int64_t sample) const {
  if (shares_rounding_.contains(sample) && shares_rounding_.at(sample)) return true;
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
    // Its scores are not kept. In half precision a few flips are likely, and a fault changes far more.
    const int64_t differing =
        measure(reference, variant, std::nullopt, {}, {.with_median = false}).mismatched;
    return tolerance.epsilon > epsilon_of(DType::float32) && differing <= 1 + (reference.size() / 8);
  }
  const size_t place = places_.contains(tap) ? places_.at(tap) : 0;
  for (size_t earlier = place; earlier-- > 0 && place - earlier <= kTapsSearched;) {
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
    if (skipped >= 0 &&
        picks_tied_scores(reference, variant, *reference_.tap(sample, order_[earlier]), row_of, margin))
      return true;
  }
  return false;
}

// True if an integer output is an argmax of this tap, so that no floating tap shows its effect.
bool Comparison::is_scores_of_an_output(const TapRow& row) const {
  const Shape& shape = *row.reference_shape;
  return !shape.empty() && shape.back() > 1 && std::ranges::any_of(reference_.order(), [&](const std::string& tap) {
    const std::optional<Array> picks = is_output(tap) ? reference_.tap(row.sample, tap) : std::nullopt;
    if (!picks || epsilon_of(picks->dtype()) > 0 || picks->size() == 0) return false;
    const int64_t skipped = (element_count(shape) / shape.back()) - picks->size();
    return skipped >= 0 && picks_tied_scores(*picks, *picks, *reference_.tap(row.sample, row.tap),
                                             [&](int64_t index) { return skipped + index; }, {});
  });
}

void Comparison::dismiss_doubtful_divergences() {
  std::set<std::string_view> called_differently;
  bool has_integer_output = false;
  for (const auto& [key, row] : rows_) {
    // Some probes are taken in the reference alone.
    if (options_.calls_may_differ && row.state == TapState::missing && !is_output(row.tap) &&
        !is_probe(row.tap))
      called_differently.insert(module_of(order_[key.first]));
    has_integer_output |=
        is_output(row.tap) && traits_.contains(key) && epsilon_of(traits_.at(key).dtype) == 0;
  }
  // From the last to the first, so that it is known what the later taps of known placement show.
  bool is_confirmed = false;
  std::set<int64_t> agreeing_samples;
  // By module and sample: whether all of its later taps agree.
  std::map<std::pair<std::string_view, int64_t>, bool> agreeing_modules;
  const auto enclosing_module_agrees = [&](const TapRow& row) {
    for (std::string_view path = module_of(row.tap); path.find('.') != std::string_view::npos;) {
      path = path.substr(0, path.rfind('.'));
      if (const auto found = agreeing_modules.find({path, row.sample}); found != agreeing_modules.end()) return found->second;
    }
    return false;
  };
  for (auto next = rows_.rbegin(); next != rows_.rend(); ++next) {
    auto& [key, row] = *next;
    if (row.state != TapState::diverged && row.state != TapState::pass) continue;
    const Traits& traits = traits_.at(key);
    const bool is_other_call = called_differently.contains(module_of(row.tap));
    const bool is_known = traits.doubt == Doubt::none && !is_other_call;
    agreeing_modules.try_emplace({module_of(row.tap), row.sample}, true).first->second &= row.state == TapState::pass;
    if (row.state == TapState::pass) {
      // Integers and constants agree even after a fault. Beside integers, another output may not depend on
      // it.
      const bool is_sensitive =
          epsilon_of(traits.dtype) > 0 && row.figures.reference.max != 0 &&
          (row.figures.elements == 1 || row.figures.reference.min < row.figures.reference.max);
      // A value of the whole batch is not mapped, and agrees even if the samples leak into each other.
if (!is_other_call && is_sensitive && traits.is_mapped && !(is_output(row.tap) && has_integer_output))
        agreeing_samples.insert(row.sample);
      continue;
    }
    is_confirmed = is_confirmed || is_known;
    const auto is_excused = [&] {
      if (is_confirmed) return is_other_call || (traits.doubt == Doubt::reordered && enclosing_module_agrees(row));
      return traits.doubt == Doubt::reordered ||
             (agreeing_samples.contains(row.sample) && !(has_integer_output && is_scores_of_an_output(row)));
    };
    if (!is_excused()) continue;
    row.state = TapState::unaligned;
    row.note = is_other_call
                   ? "it differs, but the two sides do not call this module alike"
                   : "it differs under the inferred placement, but no later tap of known placement does";
    diverged_.erase(key);
  }
}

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
  const auto& [key, ranks] = *diverged_.begin();
  const TapRow& row = rows_.at(key);
  std::string detail = row.note;
  if (is_result_part(row.tap)) detail += "; check.ignore can leave this part of the result out";
  // A sum that was never reduced is a valid placement, so the error shows only in the next module.
  const auto before = key.first == 0 ? rows_.end() : rows_.find({key.first - 1, key.second});
  if (before != rows_.end() && traits_.contains(before->first) && traits_.at(before->first).is_partial_sum)
    detail +=
        fmt::format(", just after {}, which agrees only when summed over the ranks", before->second.tap);
  double largest_error = 0;
  for (const auto& [other, each] : rows_) {
    if (other.first == key.first || is_output(each.tap))
      largest_error = std::max(largest_error, error_of(each, traits_.contains(other) && epsilon_of(traits_.at(other).dtype) == 0));
  }
  return Divergence{row.tap,
                    row.sample,
                    ranks,
                    if_finite(row.figures.noise_ratio),
                    if_finite(row.figures.relative_error),
                    detail,
                    key_of(row.tap),
                    if_finite(largest_error),
                    is_within_half_precision()};
}

void Comparison::add_missing_rows() {
  for (size_t place = 0; place < reference_.order().size(); ++place) {
    const std::string& tap = order_[place];
    for (int64_t sample = 0; sample < options_.samples; ++sample) {
      if (rows_.contains({place, sample})) continue;
      const std::optional<Array> reference = reference_.tap(sample, tap);
      if (!reference) continue;
      TapRow row{tap, sample, is_ignored(tap) ? TapState::ignored : TapState::missing, reference->shape()};
      row.figures.reference = summarise(*reference);
      row.note = "only the reference has this tap";
      rows_.emplace(Key{place, sample}, std::move(row));
    }
  }
}

// A frame too many, or a cache that is gone, is a wrong result.
void Comparison::fail_missing_result_parts() {
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::missing || !is_result_part(row.tap)) continue;
    row.state = options_.is_other_model ? TapState::ignored : TapState::diverged;
    if (options_.is_other_model) continue;
    traits_.try_emplace(key);
    diverged_.emplace(key, std::vector{0});
  }
}

void Comparison::ignore_compiled_taps() {
  for (auto& [key, row] : rows_) {
    if (row.state != TapState::missing || !is_inside_compiled(options_.compiled, row.tap)) continue;
    row.state = TapState::ignored;
    row.note = "it lies inside a compiled region";
  }
}

void Comparison::count_taps(Outcome& outcome) const {
  std::vector<std::set<TapState>> states(order_.size());
  std::vector<NoiseMeasure> measures(order_.size());
  std::vector<std::string> ignored;
  bool has_padding = false;
  for (const auto& [key, row] : rows_) {
    const bool compared = row.state == TapState::pass || row.state == TapState::diverged;
    if (compared && states[key.first].empty() && traits_.at(key).is_inferred)
      outcome.inferred[row.inferred].push_back(row.tap);
    states[key.first].insert(row.state);
    measures[key.first] = std::max(measures[key.first], row.figures.noise);
    outcome.basis.flipped += row.figures.flipped;
    has_padding |= compared && row.reference_shape && row.figures.elements > 0 && row.figures.elements < element_count(*row.reference_shape);
    if (compared && std::isfinite(row.figures.noise_ratio)) {
      outcome.noise_ratio = std::max(outcome.noise_ratio.value_or(0), row.figures.noise_ratio);
    }
  }
  for (size_t place = 0; place < order_.size(); ++place) {
    const std::string& tap = order_[place];
    const std::set<TapState>& seen = states[place];
    // A tap is compared once a sample diverges, or else only if every sample passed.
    if (seen.contains(TapState::ignored)) {
      ignored.push_back(tap);
    } else if (seen.contains(TapState::diverged) || seen == std::set{TapState::pass}) {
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
  // A Python model's padding is inferred, so its user may not expect this.
  if (has_padding && options_.calls_may_differ) outcome.basis.left_out.emplace_back("padded positions");
  if (!ignored.empty()) {
    outcome.basis.left_out.push_back(fmt::format("{} ignored or inside compiled code ({})",
                                                 counted(std::ssize(ignored), "tap"), first_few(ignored)));
  }
}

// The verdict requires every numbered output. This adds what only the rows can tell.
std::string Comparison::why_output_is_untested() const {
  bool any_compared = false;
  std::string reason = "the model returned no tensor";
  for (const auto& [key, row] : rows_) {
    if (!is_output(row.tap)) continue;
    if (row.state == TapState::ignored && !is_result_part(row.tap))
      return fmt::format("check.ignore leaves '{}' uncompared", row.tap);
    any_compared = any_compared || row.state == TapState::pass || row.state == TapState::diverged;
    reason = fmt::format("'{}' was not compared: it is {}{}", row.tap, name_of(row.state),
                         row.state == TapState::missing ? " on one side" : "");
  }
  return any_compared ? "" : reason;
}

Outcome Comparison::finish() {
  add_missing_rows();
  dismiss_doubtful_divergences();
  fail_missing_result_parts();
  ignore_compiled_taps();
  Outcome outcome = Outcome::ended(Outcome::End::finished, "");
  outcome.divergence = first_divergence();
  count_taps(outcome);
  outcome.untested = why_output_is_untested();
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

std::vector<TapRow> Comparison::rows() const {
  std::vector<TapRow> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  return rows;
}

}  // namespace lockstep
